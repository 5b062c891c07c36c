// With s the reciprocal of a node's divisor (1 when not normalising), along the edges j -> i:
//   y_i      = s_i sum w m_j x_j
//   grad_x_j = m_j sum w s_i grad_y_i
//   grad_w   = sum of m_j s_i <grad_y_i, x_j - y_i> over the batch rows that share w, without y_i
//              when not normalising
// The batch is `samples` equal runs of rows, each with its own weights.
#pragma once

#include <cfloat>

#include "common/csr.h"
#include "common/kernel.h"

namespace stg {

struct AggregateArgs {
  const void* x;             // [batch, nodes, channels]
  const bool* mask;          // [batch, nodes] or null
  const int32_t* structure;  // see common/csr.h
  const void* weight;        // [samples, capacity] of Acc
  void* y;                   // [batch, nodes, sides, channels]
  void* scale;               // [batch if there is a mask else samples, nodes, sides] of Acc
  int64_t batch, samples, nodes, channels, capacity;
  int64_t first_side, sides;
  bool normalize;
  Dtype dtype;
  STG_FIELDS(x, mask, structure, weight, y, scale, batch, samples, nodes, channels, capacity,
             first_side, sides, normalize, dtype)

  // The rows that make part `side` of y, and those that carry its gradient back.
  STG_HD Csr senders(int64_t side) const {
    return {structure, int(first_side + side), nodes, capacity};
  }
  STG_HD Csr receivers(int64_t side) const {
    return {structure, int(1 - first_side - side), nodes, capacity};
  }
  STG_HD int64_t sample_of(int64_t b) const { return samples > 1 ? b / (batch / samples) : 0; }
  STG_HD int64_t scale_row(int64_t b) const { return (mask ? b : sample_of(b)) * nodes * sides; }
};
STG_KERNEL(aggregate, AggregateArgs)

// Reads x, and y if normalising, for grad_weight only. Either gradient may be null.
struct AggregateBackwardArgs : AggregateArgs {
  const void* grad_y;  // as y
  void* grad_x;        // as x
  // [groups, capacity] of Acc, zeroed. Each group of batch rows sums into its own row. With one
  // sample the rows are then added, in order, into the first; with more, each sample is a group.
  void* grad_weight;
  int64_t groups;
  STG_FIELDS(x, mask, structure, weight, y, scale, batch, samples, nodes, channels, capacity,
             first_side, sides, normalize, dtype, grad_y, grad_x, grad_weight, groups)
};
STG_KERNEL(aggregate_backward, AggregateBackwardArgs)

// A divisor below this has no finite reciprocal, and counts as no neighbour.
template <class A>
STG_HD constexpr A least_divisor() {
  return sizeof(A) == 4 ? FLT_MIN : DBL_MIN;
}

template <class A>
STG_HD A scale_for(A divisor, bool normalize) {
  if (!normalize) return 1;
  return divisor < least_divisor<A>() && divisor > -least_divisor<A>() ? A(0) : 1 / divisor;
}

}  // namespace stg
