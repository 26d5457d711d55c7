zubda_layer(encoders zubda_images zubda_quantize)
target_compile_options(zubda_encoders PRIVATE ${ZUBDA_O3} -fno-trapping-math)
if(ZUBDA_TESTS)
  target_link_libraries(quantize_driver PRIVATE zubda_encoders)
endif()

# ONNX's classes, made from its own schema. Its ready-made library needs all of protobuf, which would add
# 2 MB to every command's memory.
set(made ${PROJECT_BINARY_DIR}/onnx)
file(MAKE_DIRECTORY ${made})
cmake_path(GET ZUBDA_ONNX_SCHEMA PARENT_PATH schemas)
add_custom_command(OUTPUT ${made}/onnx.pb.cc ${made}/onnx.pb.h DEPENDS ${ZUBDA_ONNX_SCHEMA}
                   COMMAND protobuf::protoc --cpp_out=lite:${made} -I ${schemas} ${ZUBDA_ONNX_SCHEMA})
add_library(zubda_onnx STATIC ${made}/onnx.pb.cc)
target_compile_options(zubda_onnx PRIVATE ${ZUBDA_O1} -w)
target_include_directories(zubda_onnx SYSTEM PUBLIC ${made})
target_link_libraries(zubda_onnx PUBLIC protobuf::libprotobuf-lite)
target_link_libraries(zubda_encoders PRIVATE zubda_onnx)
