// Transposing slices of a batch, so that a vector holds one value from each of many batch rows.
#pragma once

#include <memory>

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace stg::STG_ISA {

template <class A>
struct alignas(kVectorBytes) Lanes {
  Vec<A> value;
};

// `rows` (at most a vector's lanes) by `columns` values, to or from one vector per column.
// Consecutive columns are `step` vectors apart.
struct Slice {
  int64_t offset, row_stride, rows, columns, step;
};

template <class A, class T>
STG_INLINE Vec<A> read_columns(const T* source, int count) {
  if constexpr (std::is_same_v<T, bool>) {
    using Whole = std::conditional_t<sizeof(A) == 4, int32_t, int64_t>;
    Vec<uint8_t, kLanes<A>> bytes{};
    count == kLanes<A> ? memcpy(&bytes, source, kLanes<A>) : memcpy(&bytes, source, count);
    const auto shorts = __builtin_convertvector(bytes, Vec<int16_t, kLanes<A>>);
    return __builtin_convertvector(shorts, Vec<Whole>) != 0 ? splat<A>(1) : Vec<A>{};
  } else {
    return count == kLanes<A> ? load(source) : load_partial(source, count);
  }
}

template <class A, class T>
__attribute__((noinline)) void pack(const T* source, Slice slice, Lanes<A>* tile) {
  constexpr int lanes = kLanes<A>;
  for (int64_t first = 0; first < slice.columns; first += lanes) {
    const int count = int(std::min<int64_t>(lanes, slice.columns - first));
    const int64_t at = slice.offset + first;
    Vec<A> block[lanes];
    if (count == lanes && slice.rows == lanes) {
#pragma GCC unroll 16
      for (int r = 0; r < lanes; ++r) block[r] = read_columns<A>(source + at + r * slice.row_stride, lanes);
    } else {
#pragma GCC unroll 1
      for (int r = 0; r < lanes; ++r) {
        block[r] = r < slice.rows ? read_columns<A>(source + at + r * slice.row_stride, count) : Vec<A>{};
      }
    }
    transpose(block);
    for (int c = 0; c < count; ++c) tile[(first + c) * slice.step].value = block[c];
  }
}

// Reads up to a vector's lanes of columns past the slice's last.
template <class A, class T>
__attribute__((noinline)) void unpack(const Lanes<A>* tile, Slice slice, T* target) {
  constexpr int lanes = kLanes<A>;
  for (int64_t first = 0; first < slice.columns; first += lanes) {
    const int count = int(std::min<int64_t>(lanes, slice.columns - first));
    Vec<A> block[lanes];
#pragma GCC unroll 16
    for (int c = 0; c < lanes; ++c) block[c] = tile[(first + c) * slice.step].value;
    transpose(block);
#pragma GCC unroll 1
    for (int64_t r = 0; r < slice.rows; ++r) {
      T* row = target + slice.offset + first + r * slice.row_stride;
      count == lanes ? store(row, block[r]) : store_partial(row, block[r], count);
    }
  }
}

}  // namespace stg::STG_ISA
