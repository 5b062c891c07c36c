#pragma once

#include "common/kernel.h"

namespace stg {

// Sorts an edge list into the two sides of common/csr.h. Throws if an end is not a node.
struct BuildGraphArgs {
  const int64_t* edge_index;  // [2, edges] sources, then targets
  int32_t* structure;         // [2, nodes + 1 + 2 * capacity]
  int64_t nodes, edges, capacity;
  STG_FIELDS(edge_index, structure, nodes, edges, capacity)
};
STG_HOST_KERNEL(build_graph, BuildGraphArgs)

}  // namespace stg
