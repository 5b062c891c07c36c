// A view of Graph.structure, the int32 tensor [2, nodes + 1 + 2 * capacity] made by
// stgraph/graph.py.
#pragma once

#include "common/dtype.h"

namespace stg {

enum Side : int { kIncoming = 0, kOutgoing = 1 };

// One side of a graph. Row i lists, in edge order, the edges into (or out of) node i. The accessors
// check bounds, because a caller of torch.ops can pass any contents.
struct Csr {
  const int32_t* ptr;   // [nodes + 1] where each row starts
  const int32_t* node;  // [capacity] the edge's other end
  const int32_t* edge;  // [capacity] the edge's position in Graph.weight
  int32_t nodes, capacity;

  STG_HD Csr(const int32_t* structure, int side, int64_t nodes, int64_t capacity)
      : ptr(structure + side * (nodes + 1 + 2 * capacity)),
        node(ptr + nodes + 1),
        edge(node + capacity),
        nodes(nodes),
        capacity(capacity) {}

  // Row i is the entries start(i) to start(i + 1).
  STG_HD int32_t start(int64_t row) const {
    return uint32_t(ptr[row]) < uint32_t(capacity) ? ptr[row] : capacity;
  }
  STG_HD bool in_range(int32_t other, int32_t edge_id) const {
    return uint32_t(other) < uint32_t(nodes) && uint32_t(edge_id) < uint32_t(capacity);
  }
};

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
