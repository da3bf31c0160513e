thinbit_test(text thinbit_text test_support)
