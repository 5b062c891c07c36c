// The part of CUDA that the kernels use, for the host compiler. For tests only: it checks indexing,
// alignment and synchronisation, and says nothing about how a kernel behaves or performs on a GPU.
#pragma once

#include <math.h>

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "fibers.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ thread_local  // static inside a kernel, and also valid after `extern`

constexpr int warpSize = 32;

// ---- Runtime

enum cudaError_t { cudaSuccess };
using cudaStream_t = struct CUstream_st*;
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaMemcpyKind { cudaMemcpyDeviceToDevice };
enum cudaDeviceAttr {  // each stands for its own value
  cudaDevAttrComputeCapabilityMinor = 0,
  cudaDevAttrMultiProcessorCount = 3,
  cudaDevAttrComputeCapabilityMajor = 9,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = shim::kMaxSharedBytes,
};
struct cudaFuncAttributes {
  size_t sharedSizeBytes;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "no error"; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return *value = attribute, cudaSuccess;
}
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel) {
  return *attributes = {}, cudaSuccess;
}
template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute, int) {
  return cudaSuccess;
}
inline cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t) {
  return memset(data, value, bytes), cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  return memcpy(to, from, bytes), cudaSuccess;
}
template <class... Params, class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params...),
                               Args&&... args) {
  shim::run_grid(config->gridDim, config->blockDim, config->dynamicSmemBytes,
                 [&] { kernel(args...); });
  return cudaSuccess;
}

// ---- Barriers, shuffles and votes

inline void __syncthreads() { shim::block_barrier(false); }
inline int __syncthreads_count(int vote) { return shim::block_barrier(vote).yes; }
inline int __syncthreads_or(int vote) { return shim::block_barrier(vote).yes > 0; }
inline int __syncthreads_and(int vote) { return shim::block_barrier(!vote).yes == 0; }
inline void __syncwarp(unsigned mask = ~0u) { shim::warp_exchange(mask, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}

namespace shim {
template <class To, class From>
To copy_bits(From from) {
  To to{};
  memcpy(&to, &from, std::min(sizeof to, sizeof from));
  return to;
}
template <class T>
T shuffle(unsigned mask, T value, int source) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4);
  return copy_bits<T>(warp_exchange(mask, copy_bits<uint64_t>(value)).of_lane[source]);
}
}  // namespace shim

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return shim::shuffle(mask, value, (shim::lane() & -width) | (source & (width - 1)));
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const int lane = shim::lane(), source = lane ^ bits;
  return shim::shuffle(mask, value, source / width > lane / width ? lane : source);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int step, int width = 32) {
  const int lane = shim::lane();
  return shim::shuffle(mask, value, lane % width + step < width ? lane + step : lane);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int step, int width = 32) {
  const int lane = shim::lane();
  return shim::shuffle(mask, value, lane % width >= step ? lane - step : lane);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  const shim::WarpValues& values = shim::warp_exchange(mask, vote != 0);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= unsigned(values.of_lane[lane] == 1) << lane;
  return ballot;
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

// ---- Atomics: on integers only, since floating-point ones would break repeatability

#define SHIM_ATOMIC(name, result)                           \
  template <class T>                                        \
  T name(T* address, std::common_type_t<T> value) {         \
    static_assert(std::is_integral_v<T> && sizeof(T) >= 4); \
    return std::exchange(*address, T(result));              \
  }
SHIM_ATOMIC(atomicAdd, *address + value)
SHIM_ATOMIC(atomicMax, std::max(*address, value))
SHIM_ATOMIC(atomicMin, std::min(*address, value))
SHIM_ATOMIC(atomicOr, *address | value)
SHIM_ATOMIC(atomicAnd, *address& value)
SHIM_ATOMIC(atomicExch, value)

// ---- Vector types and intrinsics

#define SHIM_VECTORS(name, T)                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
  struct alignas(16) name##4 { T x, y, z, w; };              \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SHIM_VECTORS(float, float)
SHIM_VECTORS(double, double)
SHIM_VECTORS(int, int)
SHIM_VECTORS(uint, unsigned)

template <class T>
T __ldg(const T* address) {
  return *address;
}
template <class T>
T __ldcs(const T* address) {
  return *address;
}
template <class T>
T __ldcg(const T* address) {
  return *address;
}
template <class T>
void __stcs(T* address, T value) {
  *address = value;
}
template <class A, class B>
std::common_type_t<A, B> min(A a, B b) {
  return b < a || a != a ? b : a;
}
template <class A, class B>
std::common_type_t<A, B> max(A a, B b) {
  return a < b || a != a ? b : a;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(uint64_t bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline int __float_as_int(float value) { return shim::copy_bits<int>(value); }
inline unsigned __float_as_uint(float value) { return shim::copy_bits<unsigned>(value); }
inline float __int_as_float(int bits) { return shim::copy_bits<float>(bits); }
inline float __uint_as_float(unsigned bits) { return shim::copy_bits<float>(bits); }
inline long long __double_as_longlong(double value) { return shim::copy_bits<long long>(value); }
inline double __longlong_as_double(long long bits) { return shim::copy_bits<double>(bits); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float value) { return 1 / value; }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
template <class T>
T rsqrt(T value) {
  return 1 / sqrt(value);
}
#define __expf expf
#define __logf logf
#define __log2f log2f
