// Helpers for device code.
#pragma once

#include <cuda_runtime.h>

#include "common/dtype.h"

namespace stg::cuda {

constexpr int kWarp = 32;
constexpr unsigned kFullWarp = 0xffffffffu;

extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];

// The block's dynamic shared memory, whose size was given to launch().
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

// The start and the step of a grid-stride loop along x.
__device__ __forceinline__ int64_t global_thread() {
  return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64_t grid_threads() { return int64_t(gridDim.x) * blockDim.x; }

// The sum over each group of `width` lanes (a power of two), in every lane. All 32 must call it.
template <class T>
__device__ __forceinline__ T warp_sum(T value, int width = kWarp) {
  for (int step = width / 2; step > 0; step /= 2) value += __shfl_xor_sync(kFullWarp, value, step);
  return value;
}

// How many of the lanes before this one are in a ballot.
__device__ __forceinline__ int count_lower_lanes(unsigned ballot) {
  return __popc(ballot & ((1u << threadIdx.x % kWarp) - 1));
}

// Values that move in one instruction. Check is_aligned first: a view can start anywhere.
template <class T, int count>
struct alignas(sizeof(T) * count) Pack {
  T values[count];
};

STG_HD bool is_aligned(const void* address, size_t bytes = 16) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

}  // namespace stg::cuda
