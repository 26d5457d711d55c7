zubda_layer(quantize zubda_engine)
target_compile_options(zubda_quantize PRIVATE ${ZUBDA_O3} -fno-trapping-math)
