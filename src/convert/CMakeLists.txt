thinbit_module(convert thinbit_model)
