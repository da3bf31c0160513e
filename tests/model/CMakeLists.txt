thinbit_test(model test_support thinbit_convert thinbit_cpu thinbit_cuda)

# Writes the models that tests/oracles/logits.py gives to transformers.
add_executable(write_logit_cases EXCLUDE_FROM_ALL oracle/write_logit_cases.cpp logit_cases.cpp
               family_cases.cpp)
target_link_libraries(write_logit_cases PRIVATE test_support)
set_target_properties(write_logit_cases PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
