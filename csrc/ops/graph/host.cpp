// A stable counting sort per side, parallel over the two sides.
#include <numeric>
#include <string>

#include "common/csr.h"
#include "cpu/parallel.h"
#include "ops/graph/args.h"

namespace stg::host {
namespace {

void build_side(const BuildGraphArgs& args, int side) {
  const int64_t* rows = args.edge_index + (side == kIncoming ? args.edges : 0);
  const int64_t* others = args.edge_index + (side == kIncoming ? 0 : args.edges);
  int32_t* ptr = args.structure + side * (args.nodes + 1 + 2 * args.capacity);
  int32_t* node = ptr + args.nodes + 1;
  int32_t* edge = node + args.capacity;

  std::fill(ptr, node, 0);
  for (int64_t e = 0; e < args.edges; ++e) ++ptr[rows[e]];
  std::partial_sum(ptr, node, ptr);
  // Filling each row from its end leaves ptr at its start.
  for (int64_t e = args.edges - 1; e >= 0; --e) {
    const int32_t slot = --ptr[rows[e]];
    node[slot] = int32_t(others[e]);
    edge[slot] = int32_t(e);
  }
  std::fill(node + args.edges, node + args.capacity, 0);
  std::fill(edge + args.edges, edge + args.capacity, 0);
}

}  // namespace

void build_graph(const BuildGraphArgs& args, const Context& context) {
  for (int64_t i = 0; i < 2 * args.edges; ++i) {
    if (uint64_t(args.edge_index[i]) >= uint64_t(args.nodes)) {
      throw std::invalid_argument("edge_index holds node " + std::to_string(args.edge_index[i]) +
                                  ", but the graph has " + std::to_string(args.nodes) + " nodes");
    }
  }
  parallel_for(context, 2, args.edges < 10000 ? 2 : 1, [&](int64_t begin, int64_t end, int) {
    for (int64_t side = begin; side < end; ++side) build_side(args, int(side));
  });
}

}  // namespace stg::host
