// Launching kernels. There is no <<<>>> syntax, so that the tests can compile a .cu file as C++.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <string>

#include "common/kernel.h"

namespace stg::cuda {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string("CUDA error in stgraph: ") + cudaGetErrorString(status));
}

inline int device_attribute(cudaDeviceAttr attribute) {
  int device, value;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

// The most dynamic shared memory that a block of this kernel can have on this device.
template <class... Params>
int dynamic_shared_limit(void (*kernel)(Params...)) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel));
  return device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) -
         int(attributes.sharedSizeBytes);
}

// The blocks for a grid-stride loop over count items, of which a block takes per_block at a time.
inline unsigned blocks_for(int64_t count, int64_t per_block) {
  return unsigned(std::min<int64_t>(ceil_div(count, per_block), 1 << 20));
}

// Launches on the caller's stream without synchronising. An empty grid does nothing.
template <class... Params, class... Args>
void launch(void (*kernel)(Params...), dim3 grid, dim3 block, size_t shared_bytes,
            const Context& context, const Args&... args) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  // Static and dynamic together may pass 48 KB only on request. Always asking for all there is
  // means that no launch lowers the limit under another thread, or under a graph being captured.
  if (shared_bytes > 32 * 1024) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               dynamic_shared_limit(kernel)));
  }
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = block;
  config.dynamicSmemBytes = shared_bytes;
  config.stream = static_cast<cudaStream_t>(context.stream);
  check(cudaLaunchKernelEx(&config, kernel, args...));
}

inline void fill_zero(void* data, size_t bytes, const Context& context) {
  if (bytes > 0) check(cudaMemsetAsync(data, 0, bytes, static_cast<cudaStream_t>(context.stream)));
}

}  // namespace stg::cuda
