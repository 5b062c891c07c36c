// The three precisions in which a warp multiplies a tile of directions.
//
// Directions have no large entries, so float16 serves them as TF32 would: it has the same 11
// significant bits, in half the bytes and at twice the rate.
#pragma once

#include "common/unroll.h"
#include "cuda/device.cuh"

namespace stg::cuda::cosine_products {

// As tensor cores lay it out, lane 4 * y + x sums rows y + 8 * i and columns 2 * x + {0, 1} + 8 *
// j.
constexpr int kTileRows = 64, kTileColumns = 32;
template <class A>
using Sums = A[8][8];

__device__ __forceinline__ int tile_row(int i) { return threadIdx.x % kWarp / 4 + 8 * i; }
__device__ __forceinline__ int tile_column(int j) {
  return threadIdx.x % 4 * 2 + j % 2 + j / 2 * 8;
}

// A slab is 64 bytes of every direction. Each of the four lanes that share a row reads one chunk of
// it, so a warp reads eight neighbouring rows in one piece.
constexpr int kChunks = 4;

using Halves = uint64_t;  // four float16

__device__ __forceinline__ Halves to_halves(const float* values) {
  Halves packed = 0;
  STG_UNROLL
  for (int k = 0; k < 4; ++k) packed |= Halves(Half(values[k]).bits) << 16 * k;
  return packed;
}

__device__ __forceinline__ float half_at(Halves packed, int k) {
  return bit_cast<Half>(uint16_t(packed >> 16 * k));
}

// Adds 16 rows times 8 columns over 16 channels. Lane 4 * y + x brings its four channels of rows y
// and y + 8 and of column y, and gets two sums of each of those rows.
__device__ __forceinline__ void mma(float* upper_sums, float* lower_sums, Halves upper,
                                    Halves lower, Halves column) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(upper_sums[0]), "+f"(upper_sums[1]), "+f"(lower_sums[0]), "+f"(lower_sums[1])
      : "r"(uint32_t(upper)), "r"(uint32_t(lower)), "r"(uint32_t(upper >> 32)),
        "r"(uint32_t(lower >> 32)), "r"(uint32_t(column)), "r"(uint32_t(column >> 32)));
#elif __CUDA_ARCH__ >= 750
  STG_UNROLL
  for (int shift = 0; shift < 64; shift += 32) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(upper_sums[0]), "+f"(upper_sums[1]), "+f"(lower_sums[0]), "+f"(lower_sums[1])
        : "r"(uint32_t(upper >> shift)), "r"(uint32_t(lower >> shift)),
          "r"(uint32_t(column >> shift)));
  }
#else
#pragma unroll 1
  for (int x = 0; x < 4; ++x) {
    const Halves a = __shfl_sync(kFullWarp, upper, x, 4), b = __shfl_sync(kFullWarp, lower, x, 4);
    for (int j = 0; j < 2; ++j) {
      const Halves c = __shfl_sync(kFullWarp, column, 4 * tile_column(j) + x);
      for (int k = 0; k < 4; ++k) {
        upper_sums[j] += half_at(a, k) * half_at(c, k);
        lower_sums[j] += half_at(b, k) * half_at(c, k);
      }
    }
  }
#endif
}

// With `split`, a value is the sum of two float16, and three of the four products give float32
// accuracy. Without it, a chunk holds twice as many channels, at the accuracy of TF32.
template <bool split>
struct TensorProduct {
  using Real = float;
  using Chunk = Pack<Halves, 2>;
  static constexpr int kChannels = split ? 4 : 8;  // in a chunk
  static constexpr float kScale = 256;             // keeps small entries clear of underflow
  static constexpr int kBlocksAtOnce = 4;

  static __device__ __forceinline__ Chunk encode(const float (&values)[kChannels]) {
    const Halves first = to_halves(values);
    float rest[4];
    STG_UNROLL
    for (int k = 0; k < 4; ++k) {
      rest[k] = split ? values[k] - half_at(first, k) : values[kChannels - 4 + k];
    }
    return {{first, to_halves(rest)}};
  }

  static __device__ __forceinline__ void add_slab(const Chunk* rows, const Chunk* columns,
                                                  Sums<float>& sums) {
    const int lane = threadIdx.x % kWarp;
    Chunk across[4];
    STG_UNROLL
    for (int j = 0; j < 4; ++j) across[j] = columns[j * kWarp + lane];
    STG_UNROLL
    for (int i = 0; i < 8; i += 2) {
      const Chunk upper = rows[i * kWarp + lane], lower = rows[(i + 1) * kWarp + lane];
      const auto add = [&](int of_row, int of_column) {
        STG_UNROLL
        for (int j = 0; j < 4; ++j) {
          mma(&sums[i][2 * j], &sums[i + 1][2 * j], upper.values[of_row], lower.values[of_row],
              across[j].values[of_column]);
        }
      };
      if (split) add(0, 1);
      add(1, split ? 0 : 1);
      add(0, 0);
    }
  }
};

struct DoubleProduct {
  using Real = double;
  using Chunk = Pack<double, 2>;
  static constexpr int kChannels = 2;
  static constexpr double kScale = 1;
  static constexpr int kBlocksAtOnce = 2;

  static __device__ __forceinline__ Chunk encode(const double (&values)[kChannels]) {
    return {{values[0], values[1]}};
  }

  static __device__ __forceinline__ void add_slab(const Chunk* rows, const Chunk* columns,
                                                  Sums<double>& sums) {
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      STG_UNROLL
      for (int i = 0; i < 8; ++i) {
        const Chunk row = rows[tile_row(i) * kChunks + chunk];
        STG_UNROLL
        for (int j = 0; j < 8; ++j) {
          const Chunk column = columns[tile_column(j) * kChunks + chunk];
          for (int k = 0; k < kChannels; ++k) sums[i][j] += row.values[k] * column.values[k];
        }
      }
    }
  }
};

}  // namespace stg::cuda::cosine_products
