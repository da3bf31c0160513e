thinbit_test(server thinbit_server test_support)
target_sources(server_tests PRIVATE ../engine/scripted_backend.cpp)
