# Compiler settings for every target of ours. No -march: SIMD code is chosen at run time.
add_library(thinbit_options INTERFACE)
target_include_directories(thinbit_options INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(thinbit_options INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers
  -fno-semantic-interposition $<$<BOOL:${THINBIT_WERROR}>:-Werror>)

# thinbit_precompile(<target> <owner>): the owner precompiles common headers, and other targets with
# like flags use its copy.
function(thinbit_precompile target owner)
  if(target STREQUAL owner)
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
  else()
    target_precompile_headers(${target} REUSE_FROM ${owner})
  endif()
endfunction()

# thinbit_module(<name> <libraries>...): the static library thinbit_<name>, from every .cpp file
# under the current folder.
function(thinbit_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(thinbit_${name} STATIC ${sources})
  target_link_libraries(thinbit_${name} PUBLIC thinbit_options ${ARGN})
  thinbit_precompile(thinbit_${name} thinbit_base)
endfunction()
