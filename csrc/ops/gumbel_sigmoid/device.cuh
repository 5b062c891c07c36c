// The sampler on a GPU thread, four elements at a time. tadg_edges uses this too.
#pragma once

#include <math.h>

#include "common/whole.h"
#include "cuda/device.cuh"
#include "ops/gumbel_sigmoid/sampler.h"

namespace stg::cuda {

template <class A>
struct ScalarMath {
  using Real = A;
  using Value = A;

  STG_HD static uint64_t multiply_low(uint64_t x, uint32_t factor) {
    return uint64_t(uint32_t(x)) * factor;
  }

  // In float32 the exact functions would take longer than the memory traffic. These leave the noise
  // within 1e-6 near 0, and within 3 units in the last place elsewhere.
  STG_HD static A divide(A a, A b) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(A) == 4) return __fdividef(a, b);
#endif
    return a / b;
  }
  STG_HD static A exp(A x) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(A) == 4) return __expf(x);
#endif
    return ::exp(x);
  }
  STG_HD static A log_ratio(A a, A b) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(A) == 4) return __logf(divide(a, b));
#endif
    return ::log(a / b);
  }
};

template <class A>
using ScalarSampler = Sampler<ScalarMath<A>>;

// Adds the noise at positions first to first + 3 of the stream, which span one or two Philox
// blocks.
template <class A>
__device__ __forceinline__ void add_noise(const ScalarSampler<A>& sampler, uint64_t first,
                                          A (&logits)[4]) {
  if (!sampler.has_noise) return;
  const int skip = first % 4;
  uint64_t blocks[2][1][4];
  auto &words = blocks[0][0], &next = blocks[1][0];
  philox<ScalarMath<A>, uint64_t>({first / 4}, sampler.seed, blocks[0]);
  if (skip > 0) {
    philox<ScalarMath<A>, uint64_t>({first / 4 + 1}, sampler.seed, blocks[1]);
    // Shifted, since indexing by skip would leave the registers.
    for (int step = 0; step < skip; ++step) {
      words[0] = words[1], words[1] = words[2], words[2] = words[3], words[3] = next[0];
      next[0] = next[1], next[1] = next[2];
    }
  }
  STG_UNROLL
  for (int k = 0; k < 4; ++k)
    logits[k] += sampler.logistic_noise(uniform_from<float>(uint32_t(words[k])));
}

// Four neighbouring columns of a row, from `column` on. Those outside the row read as 0 and are not
// written. They move in one instruction where the address allows.
struct Quad {
  int64_t column, length;

  __device__ __forceinline__ bool has(int k) const {
    return uint64_t(column + k) < uint64_t(length);
  }

  template <class T>
  __device__ __forceinline__ bool is_packed(const T* row) const {
    return column >= 0 && column + 4 <= length && is_aligned(row + column, 4 * sizeof(T));
  }

  template <class T>
  __device__ __forceinline__ void read(const T* row, Acc<T> (&values)[4]) const {
    if (is_packed(row)) {
      const auto pack = read_whole(reinterpret_cast<const Pack<T, 4>*>(row + column));
      STG_UNROLL
      for (int k = 0; k < 4; ++k) values[k] = pack.values[k];
    } else {
      STG_UNROLL
      for (int k = 0; k < 4; ++k) values[k] = has(k) ? Acc<T>(row[column + k]) : 0;
    }
  }

  template <class T>
  __device__ __forceinline__ void write(T* row, const Acc<T> (&values)[4]) const {
    if (is_packed(row)) {
      write_whole(reinterpret_cast<Pack<T, 4>*>(row + column),
                  {{T(values[0]), T(values[1]), T(values[2]), T(values[3])}});
    } else {
      STG_UNROLL
      for (int k = 0; k < 4; ++k) {
        if (has(k)) row[column + k] = T(values[k]);
      }
    }
  }
};

// One thread's share of a row that `group` neighbouring lanes work on: the quads that start at
// `start`, then every 4 * group columns. A group with no row has length 0, and still takes part in
// sums.
template <class T>
struct RowShare {
  using A = Acc<T>;

  int64_t first;  // the row's offset in the tensors, and its position in the random stream
  int64_t length;
  int64_t diagonal;  // the column that gets no edge, or -1
  int start, group;

  template <class Body>
  __device__ __forceinline__ void for_each_quad(const Body& body) const {
    for (int64_t column = start; column < length; column += 4 * group) body(Quad{column, length});
  }

  // Samples a quad into `out`, and returns its sum.
  __device__ __forceinline__ A sample(const ScalarSampler<A>& sampler, Quad quad, A (&logits)[4],
                                      T* out) const {
    add_noise(sampler, first + quad.column, logits);
    A sum = 0;
    STG_UNROLL
    for (int k = 0; k < 4; ++k) {
      logits[k] = is_edge(quad, k) ? sampler.value(logits[k]) : 0;
      sum += logits[k];
    }
    quad.write(out + first, logits);
    return sum;
  }

  // Turns the sample into D^-1 (A + I). A thread rereads only what it wrote. The whole warp calls
  // this.
  __device__ __forceinline__ void normalize(A own_degree, T* out) const {
    const A inverse_degree = 1 / (1 + warp_sum(own_degree, group));
    for_each_quad([&](Quad quad) {
      A values[4];
      quad.read(out + first, values);
      STG_UNROLL
      for (int k = 0; k < 4; ++k) values[k] = (is_edge(quad, k) ? values[k] : 1) * inverse_degree;
      quad.write(out + first, values);
    });
  }

  // The whole warp calls this.
  __device__ __forceinline__ RowGradient<A> gradient(const T* transition, const T* grad_out) const {
    A sum = 0;
    for_each_quad([&](Quad quad) {
      A values[4], grads[4];
      quad.read(transition + first, values);
      quad.read(grad_out + first, grads);
      STG_UNROLL
      for (int k = 0; k < 4; ++k) sum += values[k] * grads[k];
    });
    return {warp_sum(sum, group), length > 0 ? A(transition[first + diagonal]) : 0};
  }

  // Replaces a quad's logits by their gradient.
  __device__ __forceinline__ void backward(const ScalarSampler<A>& sampler,
                                           RowGradient<A> to_sample, Quad quad, const T* grad_out,
                                           A (&logits)[4]) const {
    A grads[4];
    quad.read(grad_out + first, grads);
    add_noise(sampler, first + quad.column, logits);
    STG_UNROLL
    for (int k = 0; k < 4; ++k) {
      logits[k] = is_edge(quad, k) ? to_sample(grads[k]) * sampler.slope(logits[k]) : 0;
    }
  }

  __device__ __forceinline__ bool is_edge(Quad quad, int k) const {
    return quad.has(k) && quad.column + k != diagonal;
  }
};

}  // namespace stg::cuda
