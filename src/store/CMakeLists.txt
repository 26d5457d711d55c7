zubda_layer(store zubda_formats CURL::libcurl OpenSSL::Crypto)
