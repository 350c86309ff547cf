// What torch's headers for CUDA offer. The real ones need a library that the CPU wheel lacks.
#pragma once
#include <c10/core/Device.h>
#include <c10/util/Exception.h>
#include <cuda.h>
#include <cuda_runtime.h>

#include "device_guard.h"

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#endif

#define C10_CUDA_CHECK(call)                                                      \
  do {                                                                            \
    const cudaError_t status_ = (call);                                           \
    TORCH_CHECK(status_ == cudaSuccess, "CUDA error: ", cudaGetErrorString(status_)); \
  } while (0)
#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

namespace c10::cuda {

// Work runs as it is queued, so every stream is the default one.
struct CUDAStream {
  cudaStream_t stream() const { return nullptr; }
  operator cudaStream_t() const { return stream(); }
  DeviceIndex device_index() const { return 0; }
  bool query() const { return true; }
  void synchronize() const {}
};

inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getStreamFromPool(bool = false, DeviceIndex = -1) { return {}; }
inline void setCurrentCUDAStream(CUDAStream) {}
inline DeviceIndex current_device() { return 0; }
inline DeviceIndex device_count() { return 1; }
inline void set_device(DeviceIndex) {}
inline void device_synchronize() {}

using CUDAGuard = kerncheck::Guard;
using OptionalCUDAGuard = kerncheck::Guard;
using CUDAStreamGuard = kerncheck::Guard;
using OptionalCUDAStreamGuard = kerncheck::Guard;

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex) {
  static cudaDeviceProp properties;
  return cudaGetDeviceProperties(&properties, 0), &properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
inline int warp_size() { return 32; }
inline bool is_available() { return true; }
#ifdef KERNCHECK_STAND_IN
inline void synchronize(int64_t = -1) {}
#endif

#ifdef CUBLAS_V2_H_
inline cublasHandle_t getCurrentCUDABlasHandle() {
  cublasHandle_t handle = nullptr;
  return cublasCreate(&handle), handle;
}
#endif

}  // namespace at::cuda

#ifndef KERNCHECK_STAND_IN
namespace torch::cuda {
using namespace at::cuda;
}
#endif
