pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto)
thinbit_module(hub thinbit_base nlohmann_json::nlohmann_json PkgConfig::curl PkgConfig::crypto)
