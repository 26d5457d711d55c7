if(ZUBDA_SANITIZE)
  return()  # Neither a driver's own leaks nor the simulator's stacks pass a sanitizer.
endif()
file(GLOB tests CONFIGURE_DEPENDS *.cpp)
zubda_test_program(test_gpu engine ${tests})
target_link_libraries(test_gpu PRIVATE GTest::gtest_main)
add_test(NAME gpu_opencl COMMAND test_gpu --gtest_brief=1)
add_dependencies(tests device_speed)
if(NOT ZUBDA_HAS_CUDA)
  return()
endif()

# The libraries of a simulated card, for LD_LIBRARY_PATH.
function(simulated_library name version)
  add_library(simulated_${name} SHARED EXCLUDE_FROM_ALL ${ARGN})
  set_target_properties(simulated_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/simulator)
  target_include_directories(simulated_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_include_directories(simulated_${name} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${ZUBDA_CUBLAS_HEADERS})
  target_link_options(simulated_${name} PRIVATE -Wl,-Bsymbolic)
  add_dependencies(tests simulated_${name})
endfunction()

simulated_library(cuda 1 simulator/driver.cpp simulator/threads.cpp simulator/kernels.cu)
simulated_library(cublasLt ${CUDAToolkit_VERSION_MAJOR} simulator/cublas.cpp)
add_dependencies(simulated_cuda zubda_backend)
set_source_files_properties(simulator/kernels.cu PROPERTIES LANGUAGE CXX
                            COMPILE_DEFINITIONS ZUBDA_CUDA_SOURCE="${ZUBDA_KERNELS_DIR}/kernels.cu"
                            COMPILE_OPTIONS "-w;-fno-strict-aliasing;-march=native")
add_test(NAME gpu_simulated_cuda COMMAND test_gpu --gtest_brief=1)
set_tests_properties(gpu_simulated_cuda PROPERTIES COST 100  # The longest starts first.
                     ENVIRONMENT "ZUBDA_TEST_DEVICE=cuda;LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/simulator")
