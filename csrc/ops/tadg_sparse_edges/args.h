// With a_e the sample of edge e, over the edges into node i that are not self-loops:
//   own_i = 1 / (1 + sum a_e),  weight_e = a_e own_i
// Entry k of the incoming side takes the noise at position graph * capacity + k of the stream.
#pragma once

#include "common/csr.h"
#include "common/kernel.h"
#include "ops/tadg_edges/unit.h"

namespace stg {

// Every floating tensor is of `dtype`, which is float32 or float64.
struct TadgSparseEdgesArgs {
  const void* query;         // [batch, nodes, rank0 + rank1 + rank2]
  const void* key;           // the same
  const void* units;         // [batch, hidden, 5] three weights, bias, output weight
  const void* prior;         // [capacity] added to the logits, or null
  const int64_t* seed;       // [1], or null for no noise
  const int32_t* structure;  // see common/csr.h
  void* weight;              // [batch, capacity], zeroed
  void* own;                 // [batch, nodes]
  int64_t batch, nodes, capacity, rank0, rank1, rank2, hidden;
  double tau;
  bool hard;
  Dtype dtype;
  STG_FIELDS(query, key, units, prior, seed, structure, weight, own, batch, nodes, capacity, rank0,
             rank1, rank2, hidden, tau, hard, dtype)

  STG_HD Csr side(int side) const { return {structure, side, nodes, capacity}; }
  // Where a score's factors start in a row of query or key; at kScores, where the row ends.
  STG_HD int64_t first_factor(int score) const {
    return (score > 0 ? rank0 : 0) + (score > 1 ? rank1 : 0) + (score > 2 ? rank2 : 0);
  }
  STG_HD int64_t rank() const { return first_factor(kScores); }
};
STG_KERNEL(tadg_sparse_edges, TadgSparseEdgesArgs)

constexpr int kEdgeGradients = kScores + 1;  // of the scores, then of the logit

// Reads weight and own. A graph's rows are cut into `splits` shares, each of which sums its moments
// on its own; the caller adds them up. The gradients of query and key are then gathered from those
// of the edges, along the incoming and the outgoing side, so nothing is scattered.
struct TadgSparseEdgesBackwardArgs : TadgSparseEdgesArgs {
  const void* grad_weight;  // as weight
  const void* grad_own;     // as own
  void* grad_query;         // as query
  void* grad_key;           // as key
  void* grad_edges;         // [batch, capacity, kEdgeGradients], zeroed
  void* moments;            // [splits, batch, hidden, kMoments], zeroed; see Unit::backward
  int64_t splits;
  STG_FIELDS(query, key, units, prior, seed, structure, weight, own, batch, nodes, capacity, rank0,
             rank1, rank2, hidden, tau, hard, dtype, grad_weight, grad_own, grad_query, grad_key,
             grad_edges, moments, splits)

  STG_HD int64_t first_row(int64_t split) const { return nodes * split / splits; }
};
STG_KERNEL(tadg_sparse_edges_backward, TadgSparseEdgesBackwardArgs)

}  // namespace stg
