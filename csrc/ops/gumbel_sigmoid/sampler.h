// The sampler's mathematics for one element, on host and device. `Math` names the types (scalars on
// a GPU, vectors on a CPU) and supplies the four functions that differ between them.
#pragma once

#include "common/dtype.h"
#include "common/unroll.h"

namespace stg {

// Philox4x32-10 (Salmon et al., SC 2011), keyed by the seed, at the counters (blocks[i], 0):
// several at once hide the latency of the multiplies. Each word is the low half of a 64-bit lane,
// where a SIMD multiply wants it; the high half is garbage.
template <class Math, class Lanes, int count>
STG_HD void philox(const Lanes (&blocks)[count], uint64_t seed, Lanes (&words)[count][4]) {
  STG_UNROLL
  for (int i = 0; i < count; ++i) {
    words[i][0] = blocks[i], words[i][1] = blocks[i] >> 32, words[i][2] = words[i][3] = Lanes{};
  }
  uint64_t k0 = seed, k1 = seed >> 32;
  STG_UNROLL
  for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9, k1 += 0xBB67AE85) {
    STG_UNROLL
    for (int i = 0; i < count; ++i) {
      Lanes(&c)[4] = words[i];
      const Lanes p0 = Math::multiply_low(c[0], 0xD2511F53),
                  p1 = Math::multiply_low(c[2], 0xCD9E8D57);
      c[0] = (p1 >> 32) ^ c[1] ^ k0;
      c[2] = (p0 >> 32) ^ c[3] ^ k1;
      c[1] = p1;
      c[3] = p0;
    }
  }
}

// ((word >> 9) + 1/2) / 2^23, exactly: the top 23 bits become the fraction of a float in [1, 2).
template <class Float, class Word>
STG_HD Float uniform_from(Word word) {
  return bit_cast<Float>(Word((word >> 9) | 0x3f800000)) - 0x1.fffffep-1f;
}

template <class Math>
struct Sampler {
  using Real = typename Math::Real;
  using Value = typename Math::Value;

  bool has_noise, hard;
  uint64_t seed;
  Real inverse_tau;

  // With no seed there is no noise.
  STG_HD Sampler(const int64_t* seed, double tau, bool hard)
      : has_noise(seed != nullptr), hard(hard), seed(seed ? *seed : 0), inverse_tau(1 / tau) {}

  STG_HD static Value logistic_noise(Value uniform) {
    return Math::log_ratio(uniform, 1 - uniform);
  }

  // The sample, from a logit with its noise added. NaN stays NaN, so that divergence is seen.
  STG_HD Value value(Value noisy) const {
    const Value zero{}, one = zero + 1;
    if (hard) return noisy > 0 ? one : noisy <= 0 ? zero : noisy;
    const Value odds = lesser_odds(noisy);
    return Math::divide(noisy > 0 ? one : odds, 1 + odds);
  }

  // The derivative of the soft sample.
  STG_HD Value slope(Value noisy) const {
    const Value odds = lesser_odds(noisy);
    return Math::divide(inverse_tau * odds, (1 + odds) * (1 + odds));
  }

 private:
  // The odds of the less likely class. They are at most 1, so nothing overflows.
  STG_HD Value lesser_odds(Value noisy) const {
    return Math::exp((noisy > 0 ? -noisy : noisy) * inverse_tau);
  }
};

// Takes a gradient G of one row of P = D^-1 (A + I) back to that row of A. The default does
// nothing.
template <class Real>
struct RowGradient {
  Real mean = 0;            // the sum of G * P along the row
  Real inverse_degree = 1;  // P on the diagonal

  template <class Value>
  STG_HD Value operator()(Value grad) const {
    return (grad - mean) * inverse_degree;
  }
};

}  // namespace stg
