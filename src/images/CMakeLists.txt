zubda_layer(images zubda_base)
target_link_libraries(zubda_images PRIVATE JPEG::JPEG PNG::PNG)
target_compile_options(zubda_images PRIVATE ${ZUBDA_O3})
