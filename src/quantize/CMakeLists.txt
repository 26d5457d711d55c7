zubda_layer(quantize zubda_engine)
target_compile_options(zubda_quantize PRIVATE -O3)
set_source_files_properties(report.cpp PROPERTIES COMPILE_DEFINITIONS ZUBDA_VERSION="${PROJECT_VERSION}")
