// Sampling one row on the CPU, forward and backward. tadg_edges uses these too.
#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/simd.h"
#include "cpu/span.h"
#include "ops/gumbel_sigmoid/sampler.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace stg::STG_ISA {

template <class A>
struct VectorMath {
  using Real = A;
  using Value = Vec<A>;
  using Bits = Vec<uint32_t>;

  // The full product of each lane's low half. Compilers do not find these instructions themselves.
  static STG_INLINE Vec<uint64_t> multiply_low(Vec<uint64_t> x, uint64_t factor) {
#if defined(__AVX512F__)
    return Vec<uint64_t>(_mm512_maskz_mul_epu32(0xff, __m512i(x), __m512i(splat(factor))));
#elif defined(__AVX2__)
    return Vec<uint64_t>(_mm256_mul_epu32(__m256i(x), __m256i(splat(factor))));
#elif defined(__SSE2__)
    return Vec<uint64_t>(_mm_mul_epu32(__m128i(x), __m128i(splat(factor))));
#else
    return (x & 0xffffffff) * factor;
#endif
  }

  static STG_INLINE Value divide(Value a, Value b) { return a / b; }

  // For x <= 0. In float32, x = n log 2 + r and exp r is its Taylor series; subnormals become 0.
  static STG_INLINE Value exp(Value x) {
    if constexpr (std::is_same_v<A, double>) {
      for (int lane = 0; lane < kLanes<A>; ++lane) x[lane] = std::exp(x[lane]);
      return x;
    } else {
      constexpr float kRound =
          0x1.8p23f + 127;  // leaves n, with the exponent's bias, in the low bits
      const Value rounded = x * 1.44269504f + kRound, n = rounded - kRound;
      const Value r = x - n * 0.693359375f + n * 2.12194440e-4f;
      Value series = r * (1.f / 720) + 1.f / 120;
      for (const float term : {1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) series = series * r + term;
      return x < -87 ? Value{} : series * Value(Bits(rounded) << 23);
    }
  }

  // log(a / b), for normal a, b > 0. In float32, a = 2^n m with m near b, and
  // log(m / b) = 2 artanh((m - b) / (m + b)).
  static STG_INLINE Value log_ratio(Value a, Value b) {
    if constexpr (std::is_same_v<A, double>) {
      for (int lane = 0; lane < kLanes<A>; ++lane) a[lane] = std::log(a[lane] / b[lane]);
      return a;
    } else {
      const Bits exponent = (Bits(a) - Bits(b) + 0x400000) & 0xff800000;
      const Value n = __builtin_convertvector(Vec<int32_t>(exponent) >> 23, Value);
      const Value m = Value(Bits(a) - exponent), s = (m - b) / (m + b), square = s * s;
      Value series = square * 0.295f + 2.f / 5;  // 2/7, raised to stand in for the later terms
      for (const float term : {2.f / 3, 2.f}) series = series * square + term;
      return n * 0.693147181f + series * s;
    }
  }
};

template <class A>
using VectorSampler = Sampler<VectorMath<A>>;

constexpr int kNoiseChunk = 256;
constexpr int kPhiloxWays = kRegisters / 8;

// Writes the uniforms of `ways` vectors of Philox blocks, from `first_block` on.
template <int ways>
STG_INLINE void draw_blocks(uint64_t seed, uint64_t first_block, float* out) {
  using Lanes = Vec<uint64_t>;
  constexpr auto order = std::make_index_sequence<kLanes<uint64_t>>{};
  Lanes blocks[ways], words[ways][4];
  STG_UNROLL
  for (int i = 0; i < ways; ++i)
    blocks[i] = lane_numbers<uint64_t>() + (first_block + i * kLanes<uint64_t>);
  philox<VectorMath<float>>(blocks, seed, words);
  STG_UNROLL
  for (int i = 0; i < ways; ++i, out += 2 * kLanes<float>) {
    const Lanes front = (words[i][0] & 0xffffffff) | words[i][1] << 32;
    const Lanes back = (words[i][2] & 0xffffffff) | words[i][3] << 32;
    const auto lower = Vec<uint32_t>(detail::interleave<0>(front, back, order));
    const auto upper = Vec<uint32_t>(detail::interleave<1>(front, back, order));
    store(out, uniform_from<Vec<float>>(lower));
    store(out + kLanes<float>, uniform_from<Vec<float>>(upper));
  }
}

// Writes the noise at `count` (at most kNoiseChunk) positions of the stream from `first` on, and on
// to the end of a vector.
template <class A>
__attribute__((noinline)) void draw_noise(uint64_t seed, int64_t first, int count, A* noise) {
  constexpr int kPerWay = 2 * kLanes<float>, kFewWays = kPhiloxWays / 2;
  alignas(kVectorBytes) float uniforms[kNoiseChunk + kPhiloxWays * kPerWay];
  const int skip = first % 4, needed = skip + ceil_div(count, kLanes<A>) * kLanes<A>;
  int at = 0;
  for (; at + kFewWays * kPerWay < needed; at += kPhiloxWays * kPerWay) {
    draw_blocks<kPhiloxWays>(seed, (first + at) / 4, uniforms + at);
  }
  if (at < needed) draw_blocks<kFewWays>(seed, (first + at) / 4, uniforms + at);
  for (at = 0; at < count; at += kLanes<A>) {
    Vec<float, kLanes<A>> uniform;
    memcpy(&uniform, uniforms + skip + at, sizeof uniform);
    store(noise + at, VectorSampler<A>::logistic_noise(__builtin_convertvector(uniform, Vec<A>)));
  }
}

struct Row {
  int64_t first;  // the position of its first element in the random stream
  int64_t length;
  int64_t diagonal;  // the column that gets no edge, or -1
};

// Zeroes the diagonal and the lanes past the row's end.
template <class A, bool full>
STG_INLINE Vec<A> edges_only(Span<full> span, const Row& row, Vec<A> value) {
  if (!full) value = lane_numbers<A>() < A(span.count) ? value : Vec<A>{};
  if (uint64_t(row.diagonal - span.at) >= kLanes<A>) return value;
  return lane_numbers<A>() == A(row.diagonal - span.at) ? Vec<A>{} : value;
}

// Calls body(span, logits plus noise) along the row.
template <class A, class Logit, class Body>
STG_INLINE void for_each_noisy(const VectorSampler<A>& sampler, const Row& row, const Logit* logits,
                               const Body& body) {
  alignas(kVectorBytes) A noise[kNoiseChunk];
  for (int64_t begin = 0; begin < row.length; begin += kNoiseChunk) {
    const int count = std::min<int64_t>(kNoiseChunk, row.length - begin);
    if (sampler.has_noise) draw_noise(sampler.seed, row.first + begin, count, noise);
    for_each_span<A>(begin, begin + count, [&](auto span) {
      const Vec<A> logit = span.read(logits);
      body(span, sampler.has_noise ? logit + load(noise + (span.at - begin)) : logit);
    });
  }
}

// Writes one row of the sample A or, with `transition`, of D^-1 (A + I).
template <class A, class Logit, class T>
__attribute__((flatten)) void sample_row(VectorSampler<A> sampler, Row row, const Logit* logits,
                                         bool transition, T* out) {
  Vec<A> degree{};
  for_each_noisy(sampler, row, logits, [&](auto span, Vec<A> noisy) {
    const Vec<A> sample = edges_only<A>(span, row, sampler.value(noisy));
    degree += sample;
    span.write(out, sample);
  });
  if (!transition) return;
  const A inverse_degree = 1 / (1 + reduce_sum(degree));
  for_each_span<A>(0, row.length,
                   [&](auto span) { span.write(out, span.read(out) * inverse_degree); });
  out[row.diagonal] = T(inverse_degree);
}

// The gradient of one row's logits, which it may overwrite. `transition` is the row that sample_row
// wrote if that was normalised, and null otherwise.
template <class A, class Logit, class T>
__attribute__((flatten)) void sample_row_backward(VectorSampler<A> sampler, Row row,
                                                  const Logit* logits, const T* transition,
                                                  const T* grad_out, Logit* grad_logits) {
  RowGradient<A> to_sample;
  if (transition) {
    Vec<A> sum{};
    for_each_span<A>(0, row.length,
                     [&](auto span) { sum += span.read(grad_out) * span.read(transition); });
    to_sample = {reduce_sum(sum), A(transition[row.diagonal])};
  }
  for_each_noisy(sampler, row, logits, [&](auto span, Vec<A> noisy) {
    const Vec<A> grad = to_sample(span.read(grad_out)) * sampler.slope(noisy);
    span.write(grad_logits, edges_only<A>(span, row, grad));
  });
}

}  // namespace stg::STG_ISA
