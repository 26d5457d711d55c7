# zubda_layer(NAME LIBRARIES...) makes the library zubda_NAME from every .cpp below the current folder,
# and the test program test_NAME from every .cpp below tests/NAME.
function(zubda_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(zubda_${name} STATIC ${sources})
  target_include_directories(zubda_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(zubda_${name} PUBLIC ${ARGN})

  file(GLOB_RECURSE tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*.cpp)
  if(ZUBDA_TESTS AND tests)
    add_executable(test_${name} EXCLUDE_FROM_ALL ${tests})
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_compile_definitions(test_${name} PRIVATE ZUBDA_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
    target_compile_options(test_${name} PRIVATE -O1)  # Assertion macros are slow to optimise.
    target_link_libraries(test_${name} PRIVATE zubda_${name} GTest::gtest_main)
    add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1)
    add_dependencies(tests test_${name})
  endif()
endfunction()

add_custom_target(tests)
