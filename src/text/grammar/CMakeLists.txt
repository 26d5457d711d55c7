zubda_layer(grammar zubda_tokenizer PkgConfig::UTF8PROC)
