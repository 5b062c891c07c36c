#pragma once

#include "common/kernel.h"

namespace stg {

// The elements are taken in rows of `width`, of which the last may be short. Without self-edges
// these are the rows of width x width matrices; otherwise they are only pieces of work.
struct GumbelSigmoidArgs {
  const void* logits;   // [count]
  const int64_t* seed;  // [1]
  void* out;            // [count]
  int64_t count, width;
  double tau;
  bool hard, self_edges, transition;  // transition implies no self-edges
  Dtype dtype;
  STG_FIELDS(logits, seed, out, count, width, tau, hard, self_edges, transition, dtype)
};
STG_KERNEL(gumbel_sigmoid, GumbelSigmoidArgs)

struct GumbelSigmoidBackwardArgs {
  const void* logits;      // [count]
  const int64_t* seed;     // [1]
  const void* transition;  // [count] the forward output if it was a transition matrix, else null
  const void* grad_out;    // [count]
  void* grad_logits;       // [count]
  int64_t count, width;
  double tau;
  bool self_edges;
  Dtype dtype;
  STG_FIELDS(logits, seed, transition, grad_out, grad_logits, count, width, tau, self_edges, dtype)
};
STG_KERNEL(gumbel_sigmoid_backward, GumbelSigmoidBackwardArgs)

}  // namespace stg
