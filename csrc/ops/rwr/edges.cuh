// Where a GPU keeps each row's entries, so that a warp always reads neighbouring ones.
#pragma once

#include "common/unroll.h"
#include "cuda/device.cuh"
#include "ops/rwr/sweep.h"

namespace stg::cuda {

// The edges of 32 rows, one row to a lane. The whole warp must call each method.
class WarpEdges {
 public:
  static constexpr int kAtOnce = 4;  // reads that a lane keeps in flight

  __device__ WarpEdges(const Csr& csr, int64_t row)
      : begin_(row < csr.nodes ? csr.start(row) : 0),
        end_(row < csr.nodes ? csr.start(row + 1) : 0) {}

  // Calls visit(k, slots) along this lane's row, unless it is long. Edge k + i is the entry
  // slots[i], which is -1 past the row's end. Where all 32 rows are short they are interleaved:
  // first come their first edges, then their second ones, and so on.
  template <class Visit>
  __device__ __forceinline__ void for_own_row(const Visit& visit) const {
    const bool interleaved = __all_sync(kFullWarp, begin_ <= end_ && !is_long());
    const int32_t end = is_long() ? begin_ : end_;
    int32_t next = __shfl_sync(kFullWarp, begin_, 0);
    for (int32_t k = begin_; __any_sync(kFullWarp, k < end); k += kAtOnce) {
      int32_t slots[kAtOnce];
      STG_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const unsigned rows = __ballot_sync(kFullWarp, k + i < end);
        slots[i] = k + i >= end ? -1 : interleaved ? next + count_lower_lanes(rows) : k + i;
        next += __popc(rows);
      }
      visit(k, slots);
    }
  }

  // Calls visit(lane, begin, end) in every lane for each long row. Its edge k is the entry k.
  template <class Visit>
  __device__ __forceinline__ void for_long_rows(const Visit& visit) const {
    for (unsigned left = __ballot_sync(kFullWarp, is_long()); left; left &= left - 1) {
      const int owner = __ffs(left) - 1;
      const int32_t begin = __shfl_sync(kFullWarp, begin_, owner);
      visit(owner, begin, __shfl_sync(kFullWarp, end_, owner));
    }
  }

 private:
  __device__ bool is_long() const { return end_ - begin_ > walk::kLongRow; }

  int32_t begin_, end_;
};

}  // namespace stg::cuda
