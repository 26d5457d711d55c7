zubda_layer(chat zubda_base PkgConfig::UTF8PROC)
