zubda_layer(store zubda_formats CURL::libcurl OpenSSL::Crypto)
target_link_libraries(zubda_store PRIVATE PkgConfig::ZIP)
