zubda_layer(api zubda_encoders)
