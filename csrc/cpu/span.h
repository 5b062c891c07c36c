// Walking along a row one vector at a time.
#pragma once

#include "cpu/simd.h"

namespace stg::STG_ISA {

// One vector's worth of a row. Only the last is not `full`.
template <bool full>
struct Span {
  int64_t at;
  int count;

  template <class T>
  STG_INLINE Vec<Wide<T>> read(const T* row) const {
    return full ? load(row + at) : load_partial(row + at, count);
  }
  template <class T>
  STG_INLINE void write(T* row, Vec<Wide<T>> value) const {
    full ? store(row + at, value) : store_partial(row + at, value, count);
  }
};

template <class A, class Body>
STG_INLINE void for_each_span(int64_t begin, int64_t end, const Body& body) {
  for (; begin + kLanes<A> <= end; begin += kLanes<A>) body(Span<true>{begin, kLanes<A>});
  if (begin < end) body(Span<false>{begin, int(end - begin)});
}

}  // namespace stg::STG_ISA
