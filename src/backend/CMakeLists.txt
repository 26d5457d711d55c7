zubda_layer(backend zubda_formats)
target_compile_options(zubda_backend PRIVATE ${ZUBDA_O3})

# Each isa_*.cpp compiles the same kernel templates for one instruction set, and is empty on other CPUs.
file(GLOB isa_sources cpu/isa_*.cpp)
set(ZUBDA_KERNELS "" CACHE FILEPATH "Another build's libzubda_kernels.a. Sanitizing the unrolled kernels takes very long")
if(ZUBDA_KERNELS)
  add_library(zubda_kernels STATIC IMPORTED GLOBAL)
  set_target_properties(zubda_kernels PROPERTIES IMPORTED_LOCATION ${ZUBDA_KERNELS} INTERFACE_LINK_LIBRARIES zubda_formats)
else()
  add_library(zubda_kernels STATIC ${isa_sources})
  target_link_libraries(zubda_kernels PUBLIC zubda_formats)
  target_compile_options(zubda_kernels PRIVATE ${ZUBDA_O3} -fno-strict-aliasing -fno-exceptions)
endif()
target_link_libraries(zubda_backend PUBLIC zubda_kernels)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_property(SOURCE cpu/isa_avx2.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx2 -mfma -mf16c -mtune=haswell)
  set_property(SOURCE cpu/isa_avx512.cpp APPEND PROPERTY COMPILE_OPTIONS
               -mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma -mf16c -mtune=haswell)
endif()

# A runtime's folder is compiled, or else the stub in it.
function(choose_runtime folder found)
  file(GLOB unused gpu/${folder}/*.cpp)
  if(found)
    list(FILTER unused INCLUDE REGEX "/absent\\.cpp$")
  else()
    list(FILTER unused EXCLUDE REGEX "/absent\\.cpp$")
  endif()
  set_source_files_properties(${unused} PROPERTIES HEADER_FILE_ONLY ON)
endfunction()

choose_runtime(opencl ${ZUBDA_OPENCL_HEADERS})
if(ZUBDA_OPENCL_HEADERS)
  set(source ${ZUBDA_KERNELS_DIR}/kernels.cl)
  zubda_kernel_source(${source} prelude_opencl.cl)
  target_include_directories(zubda_backend SYSTEM PRIVATE ${ZUBDA_OPENCL_HEADERS})
  set_source_files_properties(gpu/opencl/opencl_device.cpp PROPERTIES
                              OBJECT_DEPENDS ${source} COMPILE_DEFINITIONS ZUBDA_OPENCL_SOURCE="${source}")
endif()

choose_runtime(cuda ${ZUBDA_HAS_CUDA})
if(ZUBDA_HAS_CUDA)
  set(image ${ZUBDA_KERNELS_DIR}/kernels.fatbin)
  zubda_kernel_source(${ZUBDA_KERNELS_DIR}/kernels.cu prelude_cuda.cu)
  zubda_cuda_image(${image} ${ZUBDA_KERNELS_DIR}/kernels.cu)
  target_include_directories(zubda_backend SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${ZUBDA_CUBLAS_HEADERS})
  set_source_files_properties(gpu/cuda/cuda_device.cpp PROPERTIES
                              OBJECT_DEPENDS ${image} COMPILE_DEFINITIONS ZUBDA_CUDA_IMAGE="${image}")
  set_source_files_properties(gpu/cuda/tensor_products.cpp PROPERTIES
                              COMPILE_DEFINITIONS ZUBDA_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
endif()
