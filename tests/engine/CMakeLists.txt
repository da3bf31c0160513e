thinbit_test(engine thinbit_engine test_support)
target_sources(engine_tests PRIVATE ../backend/allocation_count.cpp)
