zubda_layer(compare zubda_api)
set_source_files_properties(toml.cpp PROPERTIES COMPILE_OPTIONS ${ZUBDA_O1})  # Its header is slow to optimise.
target_include_directories(zubda_compare SYSTEM PRIVATE ${ZUBDA_TOML_HEADERS})
