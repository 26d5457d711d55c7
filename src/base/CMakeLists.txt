zubda_layer(base fmt::fmt Threads::Threads)
target_link_libraries(zubda_base PRIVATE nlohmann_json::nlohmann_json)
