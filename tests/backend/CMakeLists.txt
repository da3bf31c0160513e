thinbit_test(backend thinbit_cpu thinbit_cuda test_support)
# These hold all the long loops.
set_source_files_properties(reference.cpp harness.cpp PROPERTIES COMPILE_OPTIONS -O2
  SKIP_PRECOMPILE_HEADERS ON)
