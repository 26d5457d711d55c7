zubda_layer(compare zubda_api)
set_source_files_properties(toml.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # It defines macros for its library.
target_include_directories(zubda_compare SYSTEM PRIVATE ${ZUBDA_TOML_HEADERS})
