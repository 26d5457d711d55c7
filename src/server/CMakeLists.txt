zubda_layer(server zubda_api)
target_link_libraries(zubda_server PRIVATE PkgConfig::HTTPLIB OpenSSL::Crypto)
set(page ${CMAKE_CURRENT_SOURCE_DIR}/page.html)
set_source_files_properties(routes.cpp PROPERTIES OBJECT_DEPENDS ${page} COMPILE_DEFINITIONS ZUBDA_PAGE="${page}")
