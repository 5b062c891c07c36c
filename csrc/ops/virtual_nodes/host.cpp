// Sequential: each virtual node may attach to those before it.
#include <random>
#include <vector>

#include "common/csr.h"
#include "ops/virtual_nodes/args.h"

namespace stg::host {
namespace {

// The standard fixes this engine's output, but not that of its distributions.
class Draws {
 public:
  explicit Draws(uint64_t seed) : engine_(seed) {}
  int32_t below(int32_t bound) { return int32_t(engine_() % uint64_t(bound)); }
  float uniform() { return float((engine_() >> 40) + 1) * 0x1p-24f; }  // in (0, 1]

 private:
  std::mt19937_64 engine_;
};

// A graph that grows by links without direction, which are kept beside its fixed edges.
class GrowingGraph {
 public:
  explicit GrowingGraph(const VirtualEdgesArgs& args)
      : sides_{Csr(args.structure, kIncoming, args.nodes, args.capacity),
               Csr(args.structure, kOutgoing, args.nodes, args.capacity)},
        last_link_(args.nodes + args.count, -1),
        listed_in_(args.nodes + args.count, -1) {}

  void link(int32_t a, int32_t b) {
    for (auto [from, to] : {std::pair{a, b}, std::pair{b, a}}) {
      links_.push_back({to, last_link_[from]});
      last_link_[from] = int64_t(links_.size()) - 1;
    }
  }

  // The node, then each of its neighbours once, whichever way and however often they are joined.
  const std::vector<int32_t>& neighbourhood(int32_t node) {
    ++call_;
    list_.clear();
    add(node);
    for (const Csr& side : sides_) {
      if (node >= side.nodes) break;
      for (int32_t entry = side.start(node); entry < side.start(node + 1); ++entry) {
        if (side.in_range(side.node[entry], side.edge[entry])) add(side.node[entry]);
      }
    }
    for (int64_t i = last_link_[node]; i >= 0; i = links_[i].previous) add(links_[i].node);
    return list_;
  }

 private:
  struct Link {
    int32_t node;
    int64_t previous;
  };

  void add(int32_t node) {
    if (listed_in_[node] != call_) list_.push_back(node);
    listed_in_[node] = call_;
  }

  Csr sides_[2];
  std::vector<Link> links_;
  std::vector<int64_t> last_link_;
  std::vector<int32_t> listed_in_, list_;
  int32_t call_ = 0;
};

enum Direction { kIn, kOut, kBoth };

}  // namespace

void virtual_edges(const VirtualEdgesArgs& args, const Context&) {
  GrowingGraph graph(args);
  Draws draws(args.seed);
  int64_t drawn = 0;
  const auto emit = [&](int32_t source, int32_t target, float weight) {
    if (drawn < args.room) {
      args.edge_index[drawn] = source;
      args.edge_index[args.room + drawn] = target;
      args.weight[drawn] = weight;
    }
    ++drawn;
  };

  for (int32_t node = int32_t(args.nodes); node < args.nodes + args.count; ++node) {
    const int32_t anchor = draws.below(node);
    const float chance = draws.uniform();
    for (const int32_t other : graph.neighbourhood(anchor)) {
      if (other != anchor && draws.uniform() > chance) continue;
      const int direction = draws.below(3);
      const float weight = draws.uniform();
      if (direction != kOut) emit(other, node, weight);
      if (direction != kIn) emit(node, other, weight);
      graph.link(node, other);
    }
  }
  *args.drawn = drawn;
}

}  // namespace stg::host
