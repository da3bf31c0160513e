thinbit_test(base thinbit_base)
