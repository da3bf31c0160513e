pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
thinbit_test(hub thinbit_hub test_support PkgConfig::crypto)
