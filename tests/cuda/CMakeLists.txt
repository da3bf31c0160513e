add_test(NAME NvccVersion.MiscompilingReleasesAreRefused
  COMMAND ${CMAKE_COMMAND} -DNVCC_VERSION=13.2.78 -P ${PROJECT_SOURCE_DIR}/cmake/CheckNvccVersion.cmake)
set_tests_properties(NvccVersion.MiscompilingReleasesAreRefused PROPERTIES
  PASS_REGULAR_EXPRESSION "miscompile")
add_test(NAME NvccVersion.TheMendedReleaseIsAccepted
  COMMAND ${CMAKE_COMMAND} -DNVCC_VERSION=13.2.86 -P ${PROJECT_SOURCE_DIR}/cmake/CheckNvccVersion.cmake)

if(THINBIT_HAS_CUDA)
  thinbit_test(gpu thinbit_cuda test_support)
endif()
