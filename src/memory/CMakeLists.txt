zubda_layer(memory zubda_backend)
target_link_libraries(zubda_memory PRIVATE PkgConfig::URING)
