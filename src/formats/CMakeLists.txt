zubda_layer(formats zubda_base)
