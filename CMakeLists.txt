cmake_minimum_required(VERSION 3.22)
project(zubda VERSION 0.2.0 LANGUAGES NONE)

option(ZUBDA_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ZUBDA_PYTHON "Build the Python package, which needs nanobind" OFF)
option(ZUBDA_FUZZ "Build the fuzzer, which needs Clang" OFF)
set(ZUBDA_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/dependencies.cmake)
include(cmake/toolchain_flags.cmake)
include(cmake/gpu.cmake)
include(cmake/layers.cmake)

# From the bottom layer to the top.
foreach(folder base meter formats store text/tokenizer text/grammar text/chat images backend memory models vision engine parallel quantize
               encoders api compare server cli)
  add_subdirectory(src/${folder})
endforeach()
# Little time is spent in these layers, so they are optimised less and compile sooner.
foreach(layer meter api compare server cli)
  target_compile_options(zubda_${layer} PRIVATE ${ZUBDA_O1})
endforeach()

include(cmake/install.cmake)
if(ZUBDA_PYTHON)
  add_subdirectory(python)
endif()

add_executable(archive_speed EXCLUDE_FROM_ALL bench/archive_speed.cpp)
target_link_libraries(archive_speed PRIVATE zubda_store)

add_executable(window_speed EXCLUDE_FROM_ALL bench/window_speed.cpp)
target_link_libraries(window_speed PRIVATE zubda_encoders)

add_executable(device_speed EXCLUDE_FROM_ALL bench/device_speed.cpp)
target_include_directories(device_speed PRIVATE tests)
target_link_libraries(device_speed PRIVATE zubda_engine)
if(ZUBDA_TESTS)
  add_subdirectory(tests/backend/wide)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/gpu)
  add_subdirectory(tests/product)
endif()
