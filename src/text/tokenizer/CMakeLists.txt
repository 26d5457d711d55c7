zubda_layer(tokenizer zubda_base PkgConfig::PCRE2 PkgConfig::UTF8PROC)

if(ZUBDA_TESTS)
  add_executable(tokenizer_driver EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/tokenizer_driver/main.cpp)
  set_target_properties(tokenizer_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(tokenizer_driver PRIVATE zubda_tokenizer)
  add_dependencies(tests tokenizer_driver)
endif()
