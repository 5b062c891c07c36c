// The mathematics of cosine_align, for host and device.
#pragma once

#include <cmath>
#include <limits>

#include "common/dtype.h"

namespace stg::cosine {

template <class A>
constexpr A kInfinity = std::numeric_limits<A>::infinity();

// What to divide a vector by to get its direction. Infinity turns a zero vector into zeros, with
// no gradient. NaN turns a non-finite vector into NaNs, which lose every comparison.
template <class A>
STG_HD A length_of(A square) {
  if (square < std::numeric_limits<A>::min()) return kInfinity<A>;
  return square < kInfinity<A> ? std::sqrt(square) : std::numeric_limits<A>::quiet_NaN();
}

template <class A>
STG_HD A score_of(A cosine) {
  return (cosine + 1) / 2;
}

// The score of a node that picked nobody: 0, or NaN if its own vector is not finite.
template <class A>
STG_HD A lone_score(A square) {
  return 0 / length_of(square);
}

// A node and the match that it picked, as the backward pass needs them. V is A or a vector of A.
template <class A>
struct alignas(4 * sizeof(A)) Pair {
  A own_inverse, match_inverse;  // of their lengths
  A cosine, grad_cosine;

  static STG_HD Pair from_sums(A own_square, A match_square, A dot, A grad_score) {
    const A own = 1 / length_of(own_square), match = 1 / length_of(match_square);
    return {own, match, dot * own * match, grad_score / 2};
  }
  template <class V>
  STG_HD V own_gradient(V own, V match) const {
    return (match * match_inverse - own * (own_inverse * cosine)) * (own_inverse * grad_cosine);
  }
  template <class V>
  STG_HD V match_gradient(V own, V match) const {
    return (own * own_inverse - match * (match_inverse * cosine)) * (match_inverse * grad_cosine);
  }
};

}  // namespace stg::cosine
