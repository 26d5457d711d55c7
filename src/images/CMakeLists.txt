zubda_layer(images zubda_base)
target_link_libraries(zubda_images PRIVATE GIF::GIF JPEG::JPEG PNG::PNG TIFF::TIFF PkgConfig::WEBP)
target_compile_options(zubda_images PRIVATE ${ZUBDA_O3})
