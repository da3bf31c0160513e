find_package(GTest REQUIRED)
include(GoogleTest)

# thinbit_test(<name> <libraries>...): the program <name>_tests, from every .cpp file in the current
# folder. Tests with "Cuda" in their name get the label `gpu`.
function(thinbit_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_tests ${sources})
  target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_tests PRIVATE GTest::gtest_main GTest::gmock ${ARGN})
  # Optimising test bodies costs more build time than it saves in running them.
  target_compile_options(${name}_tests PRIVATE -O0)
  target_compile_definitions(${name}_tests PRIVATE THINBIT_TEST_PROGRAM)
  thinbit_precompile(${name}_tests base_tests)
  set_target_properties(${name}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  # Fixtures are named relative to the source root, so a test program can be moved to another machine.
  gtest_discover_tests(${name}_tests TEST_FILTER "-*Cuda*"
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_TIMEOUT 60)
  gtest_discover_tests(${name}_tests TEST_FILTER "*Cuda*" PROPERTIES LABELS gpu RESOURCE_LOCK gpu
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_TIMEOUT 60)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
list(PREPEND suites ${CMAKE_CURRENT_SOURCE_DIR}/base/CMakeLists.txt) # it owns the precompiled headers
list(REMOVE_DUPLICATES suites)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
