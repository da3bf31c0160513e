thinbit_module(cpu thinbit_model)
