#pragma once

#include "common/kernel.h"

namespace stg {

// `out`, `transition` and `grad_out` are stored as `dtype`; all other tensors in its Acc type.
// The last axis of query and key holds the factors of the three scores, one after the other.
struct TadgEdgesArgs {
  const void* query;    // [batch, nodes, rank0 + rank1 + rank2]
  const void* key;      // the same
  const void* units;    // [batch, hidden, 5] three weights, bias, output weight
  const void* prior;    // [nodes, nodes] added to the logits, or null
  const int64_t* seed;  // [1], or null for no noise
  void* out;            // [batch, nodes, nodes]
  int64_t batch, nodes, rank0, rank1, rank2, hidden;
  double tau;
  bool hard;
  Dtype dtype;
  STG_FIELDS(query, key, units, prior, seed, out, batch, nodes, rank0, rank1, rank2, hidden, tau,
             hard, dtype)
};
STG_KERNEL(tadg_edges, TadgEdgesArgs)

// A graph's rows are dealt into `splits` shares, at most one per tile of rows. Each share sums on
// its own, and the caller adds the shares up, so no result depends on the order in which they run.
struct TadgEdgesBackwardArgs {
  const void* query;
  const void* key;
  const void* units;
  const void* prior;
  const int64_t* seed;
  const void* transition;  // [batch, nodes, nodes] the forward output
  const void* grad_out;    // [batch, nodes, nodes]
  void* grad_query;        // [batch, nodes, rank]
  void* grad_key;          // [splits, batch, nodes, rank]
  void* moments;           // [splits, batch, hidden, 4], zeroed by the caller; see Unit::backward
  void* grad_logits;       // [batch, nodes, nodes], or null
  int64_t batch, nodes, rank0, rank1, rank2, hidden, splits;
  double tau;
  Dtype dtype;
  STG_FIELDS(query, key, units, prior, seed, transition, grad_out, grad_query, grad_key, moments,
             grad_logits, batch, nodes, rank0, rank1, rank2, hidden, splits, tau, dtype)
};
STG_KERNEL(tadg_edges_backward, TadgEdgesBackwardArgs)

}  // namespace stg
