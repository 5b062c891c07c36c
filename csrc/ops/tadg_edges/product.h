// A register-blocked matrix product for operands that are padded and in cache.
#pragma once

#include "common/unroll.h"
#include "cpu/simd.h"

namespace stg::STG_ISA {

constexpr int kProductRows = kRegisters / 4;

// A matrix read one scalar at a time, so that its transpose costs nothing.
template <class A>
struct Strided {
  const A* data;
  int64_t row_stride, column_stride;
};

// A row-major matrix whose rows are whole vectors.
template <class A>
struct Padded {
  A* data;
  int64_t stride;

  A* operator[](int64_t row) const { return data + row * stride; }
  Padded from_column(int64_t column) const { return {data + column, stride}; }
  Strided<A> scalars() const { return {data, stride, 1}; }
  Strided<A> transposed() const { return {data, 1, stride}; }
};

template <bool accumulate, int vectors, class A>
void product_panel(Strided<A> left, Padded<A> right, Padded<A> out, int64_t rows, int64_t depth) {
  for (int64_t row = 0; row < rows; row += kProductRows) {
    Vec<A> sums[kProductRows][vectors] = {};
    const A* scalars = left.data + row * left.row_stride;
    for (int64_t k = 0; k < depth; ++k, scalars += left.column_stride) {
      STG_UNROLL
      for (int i = 0; i < kProductRows; ++i) {
        STG_UNROLL
        for (int v = 0; v < vectors; ++v) {
          sums[i][v] += scalars[i * left.row_stride] * load(right[k] + v * kLanes<A>);
        }
      }
    }
    STG_UNROLL
    for (int i = 0; i < kProductRows; ++i) {
      STG_UNROLL
      for (int v = 0; v < vectors; ++v) {
        A* target = out[row + i] + v * kLanes<A>;
        store(target, accumulate ? load(target) + sums[i][v] : sums[i][v]);
      }
    }
  }
}

// out[rows, columns] = left[rows, depth] right[depth, columns], or += with `accumulate`.
// `rows` is a multiple of kProductRows, and `columns` of a vector.
template <bool accumulate, class A>
void product(Strided<A> left, Padded<A> right, Padded<A> out, int64_t rows, int64_t depth,
             int64_t columns) {
  for (int64_t at = 0; at < columns; at += 3 * kLanes<A>) {
    const int64_t vectors = (columns - at) / kLanes<A>;
    const auto panel = vectors >= 3   ? product_panel<accumulate, 3, A>
                       : vectors == 2 ? product_panel<accumulate, 2, A>
                                      : product_panel<accumulate, 1, A>;
    panel(left, right.from_column(at), out.from_column(at), rows, depth);
  }
}

}  // namespace stg::STG_ISA
