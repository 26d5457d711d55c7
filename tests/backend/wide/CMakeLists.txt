if(ZUBDA_SANITIZE)
  return()  # Sanitizers do not look into the kernels.
endif()
add_library(wide_kernels STATIC EXCLUDE_FROM_ALL wide_vectors.cpp)
target_link_libraries(wide_kernels PRIVATE zubda_backend)
target_compile_options(wide_kernels PRIVATE -O1)
target_compile_definitions(wide_kernels INTERFACE ZUBDA_WIDE_KERNELS)
target_link_libraries(test_backend PRIVATE wide_kernels)
target_link_libraries(test_encoders PRIVATE wide_kernels)
