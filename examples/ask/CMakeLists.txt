cmake_minimum_required(VERSION 3.22)
project(ask LANGUAGES CXX)

find_package(zubda 0.2 REQUIRED)
add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE zubda::zubda)
