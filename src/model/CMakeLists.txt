thinbit_module(model thinbit_formats)
