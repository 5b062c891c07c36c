#pragma once

#include "common/kernel.h"

namespace stg {

// One kernel serves three tasks: whole rows of scores; their top k, when `index` is given; and the
// backward pass, when `gradient` is given. Every void pointer is to `dtype`, float32 or float64.
struct RwrArgs {
  const int32_t* structure;  // see common/csr.h
  const void* weight;        // [capacity]
  const int64_t* seed_node;  // [queries, width], where -1 pads; null: entry m is node m
  const void* seed_weight;   // [queries, width] restart weights or relations; null: ones
  void* score;               // [queries, columns], which the backward pass only reads
  double* degree;            // [nodes] scratch
  uint8_t* scratch;          // for CUDA: see layout.h

  int64_t* index;       // [queries, columns]
  const bool* allowed;  // [queries, nodes] with `allowed_stride` between rows, or null

  const void* gradient;  // [queries, columns] with respect to `score`
  void* seed_grad;       // [queries, nodes], or null
  void* edge_terms;      // [nodes, 3, queries] for rwr_weight_grad, or null

  int64_t nodes, capacity, queries, width, columns, allowed_stride, max_steps;
  double restart, tol;
  bool attached;
  Dtype dtype;
  STG_FIELDS(structure, weight, seed_node, seed_weight, score, degree, scratch, index, allowed,
             gradient, seed_grad, edge_terms, nodes, capacity, queries, width, columns,
             allowed_stride, max_steps, restart, tol, attached, dtype)

  // An empty tensor's address is null, so it would be taken for an absent one.
  bool is_empty() const { return queries == 0 || columns == 0; }
};
STG_KERNEL(rwr, RwrArgs)

struct RwrScratchArgs {
  int64_t* bytes;  // [1] receives the size of RwrArgs::scratch
  int64_t nodes, capacity, queries;
  Dtype dtype;
  STG_FIELDS(bytes, nodes, capacity, queries, dtype)
};
STG_HOST_KERNEL(rwr_scratch, RwrScratchArgs)

// The gradient of edge i -> j is the sum over queries of share[i] * (value[j] - mean[i]).
enum RwrEdgeTerm : int { kRwrShare, kRwrValue, kRwrMean };

struct RwrWeightGradArgs {
  const int32_t* structure;
  const void* edge_terms;  // [nodes, 3, queries]
  void* grad;              // [capacity], zero on entry
  int64_t nodes, capacity, queries;
  Dtype dtype;
  STG_FIELDS(structure, edge_terms, grad, nodes, capacity, queries, dtype)

  template <class T>
  STG_HD const T* term(int64_t node, RwrEdgeTerm which) const {
    return static_cast<const T*>(edge_terms) + (3 * node + which) * queries;
  }
};
STG_KERNEL(rwr_weight_grad, RwrWeightGradArgs)

}  // namespace stg
