zubda_layer(encoders zubda_images zubda_quantize)
target_compile_options(zubda_encoders PRIVATE ${ZUBDA_O3} -fno-trapping-math)
set(imagenet ${CMAKE_CURRENT_SOURCE_DIR}/graph/imagenet.tsv)
set_source_files_properties(graph/imagenet.cpp PROPERTIES OBJECT_DEPENDS ${imagenet}
                            COMPILE_DEFINITIONS ZUBDA_IMAGENET="${imagenet}")
# Two units, which compile side by side.
file(GLOB exchanging CONFIGURE_DEPENDS onnx/*.cpp exporting/*.cpp)
set_source_files_properties(${exchanging} PROPERTIES UNITY_GROUP exchanging)
get_target_property(running zubda_encoders SOURCES)
list(REMOVE_ITEM running ${exchanging})
set_source_files_properties(${running} PROPERTIES UNITY_GROUP running)
set_target_properties(zubda_encoders PROPERTIES UNITY_BUILD_MODE GROUP)
target_link_libraries(zubda_encoders PRIVATE PkgConfig::UTF8PROC)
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
