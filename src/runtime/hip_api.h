// The part of HIP that Kiln calls, declared here so that no SDK is needed.
#pragma once

#include <cstddef>

namespace kiln::runtime::hip {

using Error = int;
using Handle = void*;  // a module, function, stream or event

inline constexpr Error kOutOfMemory = 2;
inline constexpr Error kLaunchOutOfResources = 701;
inline constexpr Error kImplicitCapture = 906;

inline constexpr unsigned kStreamNonBlocking = 1;

// hipDeviceProp_t, as it has been since HIP 6.0.
struct alignas(8) DeviceProperties {
  char name[256];
  char unused_0[132];
  int multiprocessors;
  char unused_1[768];
  char architecture[256];  // such as "gfx942:sramecc+:xnack-"
  char unused_2[56];
};

// Kiln's name, the library's symbol, and the parameters.
// clang-format off
#define KILN_HIP_FUNCTIONS(FUNCTION) \
  FUNCTION(take_last_error,  hipGetLastError) \
  FUNCTION(device_count,     hipGetDeviceCount,        int*) \
  FUNCTION(current_device,   hipGetDevice,             int*) \
  FUNCTION(set_device,       hipSetDevice,             int) \
  FUNCTION(wait_for_device,  hipDeviceSynchronize) \
  FUNCTION(allocate,         hipMalloc,                void**, size_t) \
  FUNCTION(free,             hipFree,                  void*) \
  FUNCTION(copy_to_device,   hipMemcpyHtoD,            void*, const void*, size_t) \
  FUNCTION(copy_to_host,     hipMemcpyDtoH,            void*, const void*, size_t) \
  FUNCTION(copy_on_device,   hipMemcpyDtoDAsync,       void*, const void*, size_t, Handle) \
  FUNCTION(find_range,       hipMemGetAddressRange,    void**, size_t*, void*) \
  FUNCTION(create_stream,    hipStreamCreateWithFlags, Handle*, unsigned) \
  FUNCTION(destroy_stream,   hipStreamDestroy,         Handle) \
  FUNCTION(wait_for_stream,  hipStreamSynchronize,     Handle) \
  FUNCTION(capture_status,   hipStreamIsCapturing,     Handle, int*) \
  FUNCTION(create_event,     hipEventCreate,           Handle*) \
  FUNCTION(destroy_event,    hipEventDestroy,          Handle) \
  FUNCTION(record_event,     hipEventRecord,           Handle, Handle) \
  FUNCTION(milliseconds,     hipEventElapsedTime,      float*, Handle, Handle) \
  FUNCTION(load_module,      hipModuleLoadData,        Handle*, const void*) \
  FUNCTION(unload_module,    hipModuleUnload,          Handle) \
  FUNCTION(find_function,    hipModuleGetFunction,     Handle*, Handle, const char*) \
  FUNCTION(launch,           hipModuleLaunchKernel,    Handle, unsigned, unsigned, unsigned, \
           unsigned, unsigned, unsigned, unsigned, Handle, void**, void**)
// clang-format on

struct Api {
#define KILN_HIP_POINTER(name, symbol, ...) Error (*name)(__VA_ARGS__) = nullptr;
  KILN_HIP_FUNCTIONS(KILN_HIP_POINTER)
#undef KILN_HIP_POINTER
  const char* (*error_text)(Error) = nullptr;             // hipGetErrorString
  Error (*properties)(DeviceProperties*, int) = nullptr;  // hipGetDevicePropertiesR0600
};

}  // namespace kiln::runtime::hip
