zubda_layer(tokenizer zubda_store PkgConfig::PCRE2 PkgConfig::UTF8PROC)
