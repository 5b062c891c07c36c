// The floating-point storage types, and their conversions, for host and device.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#ifdef __CUDACC__
#define STG_HD __host__ __device__ __forceinline__
#else
#define STG_HD inline __attribute__((always_inline))
#endif

namespace stg {

// The same order as FLOAT_DTYPES in stgraph/native/kernel.py.
enum class Dtype : int64_t { float32, float64, bfloat16, float16 };

template <class To, class From>
STG_HD To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
STG_HD constexpr T ceil_div(T a, std::common_type_t<T> b) {
  return (a + b - 1) / b;
}

// Both 16-bit types widen to float implicitly, and are made from it explicitly (nearest, ties to
// even).
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  STG_HD explicit BFloat16(float value) {
    const uint32_t wide = bit_cast<uint32_t>(value);
    bits = value != value ? 0x7fc0 : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }
  STG_HD operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};

struct Half {
  uint16_t bits;

  Half() = default;
  STG_HD explicit Half(float value) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const uint32_t wide = bit_cast<uint32_t>(value), size = wide & 0x7fffffff;
    if (size >= 0x47800000) {  // 2^16 and above, infinity, NaN
      bits = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (size < 0x38800000) {  // subnormal: adding 1/2 rounds to a multiple of 2^-24
      bits = bit_cast<uint32_t>(bit_cast<float>(size) + 0.5f) - 0x3f000000;
    } else {
      bits = (size - 0x38000000 + 0xfff + ((size >> 13) & 1)) >> 13;
    }
    bits |= (wide >> 16) & 0x8000;
#endif
  }
  STG_HD operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const uint32_t size = bits & 0x7fff, sign = uint32_t(bits & 0x8000) << 16;
    if (size < 0x400) return bit_cast<float>(sign | bit_cast<uint32_t>(size * 0x1p-24f));
    return bit_cast<float>(sign | ((size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000)));
#endif
  }
};

// The type in which values stored as T are summed.
template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls body with a value of the storage type: [&](auto tag) { using T = decltype(tag); ... }.
template <class Body>
void dispatch_dtype(Dtype dtype, Body&& body) {
  switch (dtype) {
    case Dtype::float32: return body(float{});
    case Dtype::float64: return body(double{});
    case Dtype::bfloat16: return body(BFloat16{});
    case Dtype::float16: return body(Half{});
  }
}

// The same for kernels that work in float32 and float64 only.
template <class Body>
void dispatch_wide_dtype(Dtype dtype, Body&& body) {
  if (dtype == Dtype::float32) return body(float{});
  if (dtype == Dtype::float64) return body(double{});
  throw std::invalid_argument("this kernel takes float32 or float64");
}

// Turns a run-time flag into a constant: [&](auto flag) { if constexpr (flag) ... }.
template <class Body>
void dispatch_bool(bool flag, Body&& body) {
  flag ? body(std::true_type{}) : body(std::false_type{});
}

}  // namespace stg
