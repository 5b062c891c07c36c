// Kernels that give each node a few lanes of a warp.
#pragma once

#include "cuda/device.cuh"

namespace stg::cuda::cosine_teams {

constexpr int kThreads = 256;
constexpr int kTeam = 8;

// Calls body(row, lane, live) with `width` lanes for each of `rows` rows. Whole warps make each
// call, so that the body may shuffle: spare teams repeat the last row, and must not write.
template <class Body>
__device__ __forceinline__ void for_each_row(int64_t rows, int width, const Body& body) {
  const int lane = threadIdx.x % kWarp;
  const int64_t step = grid_threads() / width;
  for (int64_t first = (global_thread() - lane) / width; first < rows; first += step) {
    const int64_t row = first + lane / width;
    body(row < rows ? row : rows - 1, lane % width, row < rows);
  }
}

}  // namespace stg::cuda::cosine_teams
