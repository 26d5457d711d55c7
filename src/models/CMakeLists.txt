zubda_layer(models zubda_memory zubda_store)
