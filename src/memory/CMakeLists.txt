zubda_layer(memory zubda_backend)
