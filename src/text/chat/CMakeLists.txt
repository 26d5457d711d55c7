zubda_layer(chat zubda_grammar PkgConfig::UTF8PROC)
