zubda_layer(tokenizer zubda_base PkgConfig::PCRE2 PkgConfig::UTF8PROC)
