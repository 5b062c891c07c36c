#pragma once

#include "common/kernel.h"

namespace stg {

// The scratch fields are for CUDA only; stgraph/ops/cosine_align.py sizes them.
struct CosineAlignArgs {
  const void* z;           // [batch, nodes, channels]
  const bool* observed;    // [batch, nodes]
  const bool* candidates;  // [batch, nodes], or null for all
  const int64_t* members;  // [nodes] the nodes, stably sorted by graph; or null for one graph
  const int64_t* graph;    // [nodes] the graph of each node, or null likewise
  void* out;               // [batch, nodes] scores; with fuse, [batch, nodes, channels]
  int64_t* index;          // [batch, nodes]
  void* units;             // scratch: Acc<T> [batch, nodes, channels rounded up to 16], and 4 kB
  int32_t* order;          // scratch: [batch, nodes]
  int32_t* starts;         // scratch: [batch, 5]
  uint64_t* keys;          // scratch: [2, batch, nodes]
  int64_t batch, nodes, channels;
  bool fuse;
  bool allow_tf32;  // for CUDA only
  Dtype dtype;
  STG_FIELDS(z, observed, candidates, members, graph, out, index, units, order, starts, keys, batch,
             nodes, channels, fuse, allow_tf32, dtype)

  STG_HD int32_t member(int64_t position) const { return members ? members[position] : position; }
};
STG_KERNEL(cosine_align, CosineAlignArgs)

struct CosineAlignBackwardArgs {
  const void* grad;      // shaped like out
  const void* z;         // [batch, nodes, channels]
  const int64_t* index;  // [batch, nodes]; anything out of range counts as -1
  void* grad_z;          // [batch, nodes, channels]
  void* pairs;           // scratch: Acc<T> [batch, nodes, 4]
  int32_t* pickers;      // scratch: [batch, nodes, 3]
  int64_t batch, nodes, channels;
  bool fuse;
  Dtype dtype;
  STG_FIELDS(grad, z, index, grad_z, pairs, pickers, batch, nodes, channels, fuse, dtype)
};
STG_KERNEL(cosine_align_backward, CosineAlignBackwardArgs)

}  // namespace stg
