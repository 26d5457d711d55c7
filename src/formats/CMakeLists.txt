zubda_layer(formats zubda_base)
target_compile_options(zubda_formats PRIVATE ${ZUBDA_O3})
