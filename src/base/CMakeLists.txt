zubda_layer(base fmt::fmt Threads::Threads)
target_link_libraries(zubda_base PRIVATE nlohmann_json::nlohmann_json PkgConfig::XXHASH ${CMAKE_DL_LIBS})
set_source_files_properties(float16.cpp PROPERTIES COMPILE_OPTIONS "${ZUBDA_O3};-fno-semantic-interposition")
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS ZUBDA_VERSION="${PROJECT_VERSION}")
