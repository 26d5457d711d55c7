zubda_layer(cli zubda_compare zubda_server)
target_link_libraries(zubda_cli PRIVATE CLI11::CLI11)
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS ${ZUBDA_O1})  # CLI11 is slow to optimise.

add_executable(zubda main.cpp)
target_link_libraries(zubda PRIVATE zubda_cli)
