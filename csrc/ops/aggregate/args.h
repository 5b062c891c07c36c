// With s the reciprocal of a node's divisor (1 when not normalising), along the edges j -> i:
//   y_i      = s_i sum w m_j x_j
//   grad_x_j = m_j sum w s_i grad_y_i
//   grad_w   = sum over the batch of m_j s_i <grad_y_i, x_j - y_i>, without y_i when not
//   normalising
#pragma once

#include <cfloat>

#include "common/csr.h"
#include "common/kernel.h"

namespace stg {

struct AggregateArgs {
  const void* x;             // [batch, nodes, channels]
  const bool* mask;          // [batch, nodes] or null
  const int32_t* structure;  // see common/csr.h
  const void* weight;        // [capacity] of Acc
  void* y;                   // [batch, nodes, sides, channels]
  void* scale;               // [batch if there is a mask else 1, nodes, sides] of Acc
  int64_t batch, nodes, channels, capacity;
  int64_t first_side, sides;
  bool normalize;
  Dtype dtype;
  STG_FIELDS(x, mask, structure, weight, y, scale, batch, nodes, channels, capacity, first_side,
             sides, normalize, dtype)

  // The rows that make part `side` of y, and those that carry its gradient back.
  STG_HD Csr senders(int64_t side) const {
    return {structure, int(first_side + side), nodes, capacity};
  }
  STG_HD Csr receivers(int64_t side) const {
    return {structure, int(1 - first_side - side), nodes, capacity};
  }
  STG_HD int64_t scale_row(int64_t b) const { return mask ? b * nodes * sides : 0; }
};
STG_KERNEL(aggregate, AggregateArgs)

// Reads x, and y if normalising, for grad_weight only. Either gradient may be null.
struct AggregateBackwardArgs : AggregateArgs {
  const void* grad_y;  // as y
  void* grad_x;        // as x
  // [groups, capacity] of Acc, zeroed. Each group of batch rows sums into its own row, and the
  // rows are then added, in order, into the first.
  void* grad_weight;
  int64_t groups;
  STG_FIELDS(x, mask, structure, weight, y, scale, batch, nodes, channels, capacity, first_side,
             sides, normalize, dtype, grad_y, grad_x, grad_weight, groups)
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

// Calls visit(neighbour, edge) for the edges in a row that count: no self-loops.
template <class Visit>
STG_HD void for_each_neighbour(const Csr& csr, int64_t row, Visit&& visit) {
  const int64_t end = csr.start(row + 1);
  for (int64_t k = csr.start(row); k < end; ++k) {
    const int32_t other = csr.node[k], edge = csr.edge[k];
    if (__builtin_expect(csr.in_range(other, edge) && other != int32_t(row), 1)) {
      visit(int64_t(uint32_t(other)), int64_t(uint32_t(edge)));
    }
  }
}

}  // namespace stg
