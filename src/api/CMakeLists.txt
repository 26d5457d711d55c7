zubda_layer(api zubda_encoders zubda_parallel)
