# Each .c and .cpp file here is a program, built against an installed thinbit:
#
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.22)
project(thinbit_examples LANGUAGES C CXX)
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 20)

find_package(thinbit 0.1 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE thinbit::thinbit)
endforeach()
