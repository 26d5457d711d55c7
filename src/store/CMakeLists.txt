zubda_layer(store zubda_base CURL::libcurl OpenSSL::Crypto)

if(ZUBDA_TESTS)
  add_executable(store_driver EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/store_driver/main.cpp)
  set_target_properties(store_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(store_driver PRIVATE zubda_store)
  add_dependencies(tests store_driver)
endif()
