zubda_layer(store zubda_base CURL::libcurl OpenSSL::Crypto)
