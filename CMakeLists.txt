cmake_minimum_required(VERSION 3.22)
project(zubda VERSION 0.1.0 LANGUAGES CXX)

option(ZUBDA_TESTS "Build the tests" ON)
set(ZUBDA_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/toolchain_flags.cmake)
include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

# From the bottom layer to the top.
foreach(folder base store text/tokenizer text/chat formats backend memory models engine cli)
  add_subdirectory(src/${folder})
endforeach()
