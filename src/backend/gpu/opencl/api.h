#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <string_view>

#include "backend/gpu/device.h"
#include "base/shared_library.h"

namespace zubda::gpu::opencl {

struct Api {
  SharedLibrary library{{"libOpenCL.so.1"}, "install your card's OpenCL driver, and ocl-icd-libopencl1"};
  ZUBDA_IMPORT(clGetPlatformIDs);
  ZUBDA_IMPORT(clGetDeviceIDs);
  ZUBDA_IMPORT(clGetDeviceInfo);
  ZUBDA_IMPORT(clCreateContext);
  ZUBDA_IMPORT(clReleaseContext);
  ZUBDA_IMPORT(clCreateCommandQueue);
  ZUBDA_IMPORT(clReleaseCommandQueue);
  ZUBDA_IMPORT(clCreateProgramWithSource);
  ZUBDA_IMPORT(clBuildProgram);
  ZUBDA_IMPORT(clGetProgramBuildInfo);
  ZUBDA_IMPORT(clReleaseProgram);
  ZUBDA_IMPORT(clCreateKernel);
  ZUBDA_IMPORT(clReleaseKernel);
  ZUBDA_IMPORT(clSetKernelArg);
  ZUBDA_IMPORT(clCreateBuffer);
  ZUBDA_IMPORT(clReleaseMemObject);
  ZUBDA_IMPORT(clEnqueueMapBuffer);
  ZUBDA_IMPORT(clEnqueueUnmapMemObject);
  ZUBDA_IMPORT(clEnqueueWriteBuffer);
  ZUBDA_IMPORT(clEnqueueReadBuffer);
  ZUBDA_IMPORT(clEnqueueNDRangeKernel);
  ZUBDA_IMPORT(clEnqueueMarkerWithWaitList);
  ZUBDA_IMPORT(clWaitForEvents);
  ZUBDA_IMPORT(clGetEventProfilingInfo);
  ZUBDA_IMPORT(clReleaseEvent);
  ZUBDA_IMPORT(clFlush);
  ZUBDA_IMPORT(clFinish);
};

/// Loads it on first use.
const Api& api();
void check(cl_int status, std::string_view operation);

template <typename Value>
Value property(cl_device_id device, cl_device_info which) {
  Value value{};
  check(api().clGetDeviceInfo(device, which, sizeof value, &value, nullptr), "asking about a device");
  return value;
}

std::vector<cl_device_id> all_devices();
DeviceFacts facts_of(cl_device_id device, size_t index);

}  // namespace zubda::gpu::opencl
