zubda_layer(backend zubda_formats)
target_compile_options(zubda_backend PRIVATE -O3)

# Each isa_*.cpp compiles the same kernel templates for one instruction set, and is empty on other CPUs.
file(GLOB isa_sources cpu/isa_*.cpp)
set_property(SOURCE ${isa_sources} PROPERTY COMPILE_OPTIONS -fno-strict-aliasing -fno-exceptions)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_property(SOURCE cpu/isa_avx2.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx2 -mfma -mf16c -mtune=haswell)
  set_property(SOURCE cpu/isa_avx512.cpp APPEND PROPERTY COMPILE_OPTIONS
               -mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma -mf16c -mtune=haswell)
endif()
