# Compiler settings for every target of ours. No -march: SIMD code is chosen at run time.
add_library(thinbit_options INTERFACE)
target_include_directories(thinbit_options INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(thinbit_options INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers
  -fno-semantic-interposition $<$<BOOL:${THINBIT_WERROR}>:-Werror>)

# thinbit_module(<name> <libraries>...): the static library thinbit_<name>, from every .cpp file
# under the current folder.
function(thinbit_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(thinbit_${name} STATIC ${sources})
  target_link_libraries(thinbit_${name} PUBLIC thinbit_options ${ARGN})
endfunction()
