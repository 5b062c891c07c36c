// Vectors of the width of the instruction set being compiled, on GCC/Clang vector extensions:
// arithmetic, comparisons, `mask ? a : b` and `v[lane]` work on them. No access needs alignment.
#pragma once

#include <utility>

#include "common/dtype.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define STG_INLINE inline __attribute__((always_inline))

namespace stg::STG_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(lanes * sizeof(T))));
};
template <class T, int lanes = kLanes<T>>
using Vec = typename VectorOf<T, lanes>::type;

template <class T>
STG_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
STG_INLINE Vec<T> lane_numbers() {
  Vec<T> numbers{};
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

// What a vector of T is in registers: floats for the 16-bit float types, else T itself.
template <class T>
using Wide = std::conditional_t<std::is_class_v<T>, float, T>;

// Rounds as BFloat16 does, into the low half of each lane.
STG_INLINE Vec<uint32_t> bfloat16_bits(Vec<float> value) {
  const auto bits = Vec<uint32_t>(value);
  return value == value ? (bits + 0x7fff + ((bits >> 16) & 1)) >> 16 : splat<uint32_t>(0x7fc0);
}

namespace detail {

using Bits16 = Vec<uint16_t, kLanes<float>>;
template <class T>
using Stored = Vec<std::conditional_t<std::is_class_v<T>, uint16_t, T>, kLanes<Wide<T>>>;

template <class T>
STG_INLINE Vec<Wide<T>> widen(Stored<T> stored) {
  if constexpr (std::is_same_v<T, BFloat16>) {
#if defined(__AVX512F__)
    return Vec<float>(Vec<uint32_t>(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(stored))) << 16);
#elif defined(__AVX2__)
    return Vec<float>(Vec<uint32_t>(_mm256_cvtepu16_epi32(__m128i(stored))) << 16);
#else
    return Vec<float>(__builtin_convertvector(stored, Vec<uint32_t>) << 16);
#endif
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtph_ps(0xffff, __m256i(stored));
#elif defined(__AVX2__)
    return _mm256_cvtph_ps(__m128i(stored));
#else
    Vec<float> wide{};
    for (int i = 0; i < kLanes<float>; ++i) wide[i] = bit_cast<Half>(uint16_t(stored[i]));
    return wide;
#endif
  } else {
    return stored;
  }
}

template <class T>
STG_INLINE Stored<T> narrow(Vec<Wide<T>> value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return __builtin_convertvector(bfloat16_bits(value), Bits16);
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    return Bits16(_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
    return Bits16(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#else
    Bits16 stored{};
    for (int i = 0; i < kLanes<float>; ++i) stored[i] = Half(value[i]).bits;
    return stored;
#endif
  } else {
    return value;
  }
}

// The lanes of a, and then of b, with these numbers.
template <size_t... from, class V>
STG_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, from...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){from...});
#endif
}

template <int half, class V, size_t... lane>
STG_INLINE V interleave(V a, V b, std::index_sequence<lane...>) {
  constexpr size_t lanes = sizeof...(lane);
  return shuffle<(half * lanes / 2 + lane / 2 + lane % 2 * lanes)...>(a, b);
}

// Two shuffles that are single fast instructions. Within each 16 bytes, the first interleaves the
// low (or high) halves of a and b. The second takes the even (or odd) 16 bytes of a, then of b.
template <bool within, int half, class V, size_t... lane>
STG_INLINE V mix(V a, V b, std::index_sequence<lane...>) {
  constexpr size_t lanes = sizeof...(lane), group = 16 / sizeof(a[0]);
  return shuffle<(within
                      ? lane - lane % group + (half * group + lane % group) / 2 + lane % 2 * lanes
                      : (lane / group * 2 + half) * group + lane % group)...>(a, b);
}

}  // namespace detail

template <class T>
STG_INLINE Vec<Wide<T>> load(const T* source) {
  detail::Stored<T> stored;
  memcpy(&stored, source, sizeof stored);
  return detail::widen<T>(stored);
}

template <class T>
STG_INLINE void store(T* target, Vec<Wide<T>> value) {
  const auto stored = detail::narrow<T>(value);
  memcpy(static_cast<void*>(target), &stored, sizeof stored);
}

// Reads the first count lanes (0 to all) and nothing beyond them; the others are zero.
template <class T>
STG_INLINE Vec<Wide<T>> load_partial(const T* source, int count) {
  using Stored = detail::Stored<T>;
#if defined(__AVX512F__)
  const uint64_t bytes = _bzhi_u64(~0ull, count * sizeof(T));
  if constexpr (sizeof(Stored) == 64) {
    return detail::widen<T>(Stored(_mm512_maskz_loadu_epi8(bytes, source)));
  } else {
    return detail::widen<T>(Stored(_mm256_maskz_loadu_epi8(bytes, source)));
  }
#else
  if (count == kLanes<Wide<T>>) return load(source);
#if defined(__AVX2__)
  if constexpr (sizeof(Stored) == 32) {
    if (count * sizeof(T) % 4 == 0) {
      const auto words = Vec<int32_t>{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count * sizeof(T) / 4);
      return Stored(_mm256_maskload_epi32(reinterpret_cast<const int*>(source), __m256i(words)));
    }
  }
#endif
  Stored stored{};
  if (count > 0) memcpy(&stored, source, count * sizeof(T));
  return detail::widen<T>(stored);
#endif
}

template <class T>
STG_INLINE void store_partial(T* target, Vec<Wide<T>> value, int count) {
  const auto stored = detail::narrow<T>(value);
#if defined(__AVX512F__)
  const uint64_t bytes = _bzhi_u64(~0ull, count * sizeof(T));
  if constexpr (sizeof stored == 64)
    _mm512_mask_storeu_epi8(target, bytes, __m512i(stored));
  else
    _mm256_mask_storeu_epi8(target, bytes, __m256i(stored));
#else
  // Half the lanes or more go as two halves that overlap, which spares a call.
  constexpr size_t half = sizeof stored / 2;
  const size_t bytes = count * sizeof(T);
  char* to = reinterpret_cast<char*>(target);
  const char* from = reinterpret_cast<const char*>(&stored);
  if (bytes == sizeof stored) {
    memcpy(to, from, sizeof stored);
  } else if (bytes >= half) {
    memcpy(to, from, half);
    memcpy(to + bytes - half, from + bytes - half, half);
  } else if (count > 0) {
    memcpy(to, from, bytes);
  }
#endif
}

// Combines the lanes pairwise, halving the vector at each step.
template <class V, class Combine>
STG_INLINE auto reduce(V value, Combine combine) {
  using T = std::decay_t<decltype(value[0])>;
  constexpr int lanes = sizeof(V) / sizeof(T);
  if constexpr (lanes == 2) {
    return T(combine(T(value[0]), T(value[1])));
  } else {
    Vec<T, lanes / 2> halves[2];
    memcpy(halves, &value, sizeof value);
    return reduce(combine(halves[0], halves[1]), combine);
  }
}

template <class V>
STG_INLINE auto reduce_sum(V value) {
  return reduce(value, [](auto a, auto b) { return a + b; });
}

template <class V>
STG_INLINE auto reduce_max(V value) {
  return reduce(value, [](auto a, auto b) { return a > b ? a : b; });
}

// Lane i of the result is the sum of rows[i], which are overwritten. Quicker than one sum at a
// time.
template <size_t rounds_done = 0, class V, size_t lanes>
STG_INLINE V sum_each(V (&rows)[lanes]) {
  static_assert(sizeof(V) == lanes * sizeof(rows[0][0]));
  constexpr std::make_index_sequence<lanes> all;
  constexpr size_t half = lanes / 2 >> rounds_done;  // a constant, or the rows leave the registers
#pragma GCC unroll 8
  for (size_t i = 0; i < half; ++i) {
    rows[i] = detail::interleave<0>(rows[i], rows[i + half], all) +
              detail::interleave<1>(rows[i], rows[i + half], all);
  }
  if constexpr (half > 1) return sum_each<rounds_done + 1>(rows);
  return rows[0];
}

// Transposes a square block held as one vector per row.
template <class V, size_t lanes>
STG_INLINE void transpose(V (&rows)[lanes]) {
  static_assert(sizeof(V) == lanes * sizeof(rows[0][0]));
  constexpr size_t group = 16 / sizeof(rows[0][0]);
  constexpr std::make_index_sequence<lanes> all;
#pragma GCC unroll 4
  for (size_t round = 1; round < lanes; round *= 2) {
    V mixed[lanes];
#pragma GCC unroll 8
    for (size_t i = 0; i < lanes / 2; ++i) {
      if (round < group) {  // first the squares of 16 bytes, each in its place
        const size_t from = i + i / (group / 2) * (group / 2);
        mixed[2 * i] = detail::mix<true, 0>(rows[from], rows[from + group / 2], all);
        mixed[2 * i + 1] = detail::mix<true, 1>(rows[from], rows[from + group / 2], all);
      } else {
        const size_t from = i + i / group * group;
        mixed[i] = detail::mix<false, 0>(rows[from], rows[from + group], all);
        mixed[i + lanes / 2] = detail::mix<false, 1>(rows[from], rows[from + group], all);
      }
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < lanes; ++i) rows[i] = mixed[i];
  }
}

}  // namespace stg::STG_ISA
