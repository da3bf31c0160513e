# Stands in for the project when a wheel is made from THINBIT_BUILD, a tree that is already built.
cmake_minimum_required(VERSION 3.22)
project(thinbit LANGUAGES NONE)

add_custom_target(installable)
install(SCRIPT ${THINBIT_BUILD}/cmake_install.cmake ALL_COMPONENTS)
