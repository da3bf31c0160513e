thinbit_module(formats thinbit_base nlohmann_json::nlohmann_json)
