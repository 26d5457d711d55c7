zubda_layer(engine zubda_meter zubda_models zubda_grammar zubda_chat)
target_link_libraries(zubda_engine PRIVATE PkgConfig::XXHASH)
set_source_files_properties(logits.cpp PROPERTIES COMPILE_OPTIONS ${ZUBDA_O3})
