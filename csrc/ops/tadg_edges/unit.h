// One hidden unit of the per-edge MLP, on host and device. `Value` is a scalar or a vector of
// edges.
#pragma once

#include "common/dtype.h"
#include "common/unroll.h"

namespace stg {

constexpr int kScores = 3;
constexpr int kMoments = kScores + 1;
constexpr int kUnitSize = kScores + 2;

template <class A>
struct Unit {
  A weight[kScores], bias, output;
  A slope[kScores];  // of the logit by each score, where the unit is active

  Unit() = default;
  STG_HD explicit Unit(const A* packed)
      : weight{packed[0], packed[1], packed[2]},
        bias(packed[3]),
        output(packed[4]),
        slope{weight[0] * output, weight[1] * output, weight[2] * output} {}

  template <class Value>
  STG_HD Value input(const Value (&scores)[kScores]) const {
    return bias + weight[0] * scores[0] + weight[1] * scores[1] + weight[2] * scores[2];
  }

  template <class Value>
  STG_HD void forward(const Value (&scores)[kScores], Value& logit) const {
    const Value x = input(scores), zero{};
    logit += output * (x < zero ? zero : x);
  }

  // The moments are the sums of grad_logit * (scores, 1) over the edges on which the unit is
  // active. The gradients of all five of its parameters are linear in them.
  template <class Value>
  STG_HD void backward(const Value (&scores)[kScores], Value grad_logit,
                       Value (&grad_scores)[kScores], Value (&moments)[kMoments]) const {
    const Value grad = input(scores) <= 0 ? Value{} : grad_logit;
    STG_UNROLL
    for (int c = 0; c < kScores; ++c) {
      grad_scores[c] += slope[c] * grad;
      moments[c] += scores[c] * grad;
    }
    moments[kScores] += grad;
  }
};

}  // namespace stg
