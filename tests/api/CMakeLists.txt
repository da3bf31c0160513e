thinbit_test(api thinbit::thinbit test_support)
