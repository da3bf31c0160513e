thinbit_test(chat thinbit_text test_support)
