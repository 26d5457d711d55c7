zubda_layer(chat zubda_base PkgConfig::UTF8PROC)

if(ZUBDA_TESTS)
  add_executable(chat_driver EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/chat_driver/main.cpp)
  set_target_properties(chat_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(chat_driver PRIVATE zubda_chat)
  add_dependencies(tests chat_driver)
endif()
