#pragma once

#include "common/kernel.h"

namespace stg {

// Draws the edges of `count` virtual nodes, numbered from `nodes` on. Only the first `room` edges
// are written, but all are counted, so that a caller with too little room can ask again.
struct VirtualEdgesArgs {
  const int32_t* structure;  // [2, nodes + 1 + 2 * capacity] the graph, as in common/csr.h
  int64_t* edge_index;       // [2, room] sources, then targets
  float* weight;             // [room] uniform in (0, 1]
  int64_t* drawn;            // [] the number of edges
  int64_t nodes, capacity, count, room, seed;
  STG_FIELDS(structure, edge_index, weight, drawn, nodes, capacity, count, room, seed)
};
STG_HOST_KERNEL(virtual_edges, VirtualEdgesArgs)

}  // namespace stg
