// Random walk with restart, parallel over panels of queries, or over rows when panels are few. How
// the queries are grouped never depends on the thread count, so neither do the bits.
#include <optional>

#include "ops/rwr/panel.h"

namespace stg::STG_ISA {
namespace {

using walk::Walker;

constexpr int64_t kMemoryBudget = int64_t{1} << 30;  // for the workers' buffers, beyond the first
constexpr int64_t kMostFactoredNodes = 2048, kFactoredNodesPerQuery = 16;
constexpr double kLeastFactoredRestart =
    1e-3;  // a pivot is at least this, and must survive rounding

template <class T>
class Solver {
 public:
  Solver(const RwrArgs& args, const Context& context)
      : args_(args), context_(context), walkers_(args.queries) {}

  void run() {
    if (!args_.gradient) prefer_huge_pages(args_.score, args_.queries * args_.columns * sizeof(T));
    measure_graph();
    start_walkers();
    Region<T> region(args_);
    const bool local = stays_local(region);
    solve_panels(region, local, choose_loops(local));
  }

 private:
  // Wider rows read the edges less often, but four vectors a node must still fit the cache.
  RowLoops<T> choose_loops(bool local) const {
    if (local || args_.queries == 1) return RowLoops<T>::template of<T, 1>();
    constexpr int kFew = 16 / sizeof(T);
    if (args_.queries <= kFew) return RowLoops<T>::template of<Vec<T, kFew>, 1>();
    if (args_.queries <= kLanes<T>) return RowLoops<T>::template of<Vec<T>, 1>();
    const bool widest = args_.queries >= 8 * kLanes<T> && args_.nodes <= 1 << 14;
    return widest ? RowLoops<T>::template of<Vec<T>, 4>() : RowLoops<T>::template of<Vec<T>, 2>();
  }

  void measure_graph() {
    constexpr int64_t kBlock = 1024, kAhead = 32;
    const Csr out(args_.structure, kOutgoing, args_.nodes, args_.capacity);
    const T* weight = static_cast<const T*>(args_.weight);
    std::vector<walk::GraphFacts> blocks(ceil_div(args_.nodes, kBlock));
    parallel_for(context_, blocks.size(), 2, [&](int64_t begin, int64_t end, int) {
      for (int64_t block = begin; block < end; ++block) {
        walk::GraphFacts facts;
        const int64_t last = std::min(args_.nodes, (block + 1) * kBlock);
        for (int64_t node = block * kBlock; node < last; ++node) {
          // Weights are seldom listed by source, so each would be waited for.
          if (node % kAhead == 0) {
            const int32_t end = out.start(std::min(node + 2 * kAhead, last));
            for (int32_t k = out.start(std::min(node + kAhead, last)); k < end; ++k) {
              if (out.in_range(0, out.edge[k])) __builtin_prefetch(weight + out.edge[k]);
            }
          }
          args_.degree[node] = facts.add_edges(out, weight, node, 0, 1);
          facts.add_degree(args_.degree[node]);
        }
        blocks[block] = facts;
      }
    });
    for (const walk::GraphFacts& block : blocks) graph_.merge(block);
  }

  void start_walkers() {
    const int64_t grain = 8192 / (8 + (args_.gradient ? args_.nodes : args_.width));
    parallel_for(context_, args_.queries, grain, [&](int64_t begin, int64_t end, int) {
      for (int64_t query = begin; query < end; ++query) {
        walk::QueryFacts facts;
        facts.add<T>(args_, query, 0, 1);
        walkers_[query].start(args_, graph_, facts);
      }
    });
  }

  walk::Schedule schedule(int64_t first, int64_t width) const {
    double spread = 0;
    for (int64_t query = first; query < std::min(first + width, args_.queries); ++query) {
      spread = std::max(spread, walkers_[query].spread);
    }
    return walk::schedule_for(args_, graph_, spread);
  }

  // On a road network a walk sees a small part of the graph before it converges. Then each query is
  // quicker alone on that part than in a SIMD lane on the whole. A few queries stand for all.
  bool stays_local(Region<T>& region) const {
    if (args_.gradient) return false;
    if (args_.queries == 1) return true;
    const int64_t limit = args_.nodes / std::min<int64_t>(args_.queries, 8);
    for (int64_t query = 0; query < args_.queries; query += ceil_div(args_.queries, 8)) {
      if (!region.search(query, schedule(query, 1).steps, limit)) return false;
    }
    return true;
  }

  // Each attached query has a matrix of its own. Top-k lists iterate too, since the rounding of
  // factors would part the scores of nodes that are alike.
  std::optional<BandFactors<T>> factorise(Region<T>& region) const {
    if (args_.attached || args_.gradient || args_.index) return {};
    if (args_.nodes > std::min(kMostFactoredNodes, kFactoredNodesPerQuery * args_.queries))
      return {};
    if (args_.restart < kLeastFactoredRestart) return {};
    region.cover(true);
    region.build(1);
    BandFactors<T> factors(region);
    if (!factors.pays(args_.queries, args_.max_steps)) return {};
    factors.factorise();
    return factors;
  }

  // With `local`, each worker lays out its own region for each query. Otherwise all share one.
  void solve_panels(Region<T>& shared, bool local, const RowLoops<T>& loops) {
    const int64_t width = loops.width, row_bytes = width * sizeof(T);
    const int32_t window = std::min<int64_t>(Region<T>::kMaxWindow, 8192 / row_bytes);
    const auto factors = local ? std::nullopt : factorise(shared);
    if (!local && !factors) {
      shared.cover(false);
      shared.build(window);
    }

    const int64_t count = ceil_div(args_.queries, width);
    const int64_t bytes =
        1 + args_.nodes * 4 * row_bytes + local * 16 * (args_.nodes + args_.capacity);
    int workers = std::min<int64_t>({context_.threads, count, 1 + kMemoryBudget / bytes});
    // Rather than leave half the threads idle on a large graph, let all go over its rows.
    if (args_.nodes >= 1 << 14 && 2 * workers <= context_.threads) workers = 1;

    std::vector<Panel<T>> panels;
    std::vector<Region<T>> regions;
    for (int worker = 0; worker < workers; ++worker) {
      panels.emplace_back(args_, loops, factors ? &*factors : nullptr);
      if (local && worker > 0) regions.emplace_back(args_);
    }
    const Context over_panels{workers, nullptr};
    const Context over_rows{workers > 1 ? 1 : context_.threads, nullptr};
    parallel_for(over_panels, count, 1, [&](int64_t begin, int64_t end, int worker) {
      Region<T>& region = local && worker > 0 ? regions[worker - 1] : shared;
      for (int64_t first = begin * width; first < end * width; first += width) {
        const walk::Schedule plan = schedule(first, width);
        if (local) {
          region.search(first, plan.steps, args_.nodes);
          region.build(window);
        }
        panels[worker].solve(region, walkers_.data(), first, plan, over_rows);
      }
    });
  }

  const RwrArgs& args_;
  const Context& context_;
  walk::GraphFacts graph_;
  std::vector<Walker> walkers_;
};

template <class T>
void weight_grad(const RwrWeightGradArgs& args, const Context& context) {
  const Csr out(args.structure, kOutgoing, args.nodes, args.capacity);
  const int64_t queries = args.queries, whole = queries - queries % kLanes<T>;
  parallel_for(context, args.nodes, 16384 / (queries + 16), [&](int64_t begin, int64_t end, int) {
    for (int64_t node = begin; node < end; ++node) {
      const T *share = args.term<T>(node, kRwrShare), *mean = args.term<T>(node, kRwrMean);
      for (int32_t k = out.start(node); k < out.start(node + 1); ++k) {
        if (!out.in_range(out.node[k], out.edge[k])) continue;
        const T* value = args.term<T>(out.node[k], kRwrValue);
        const auto tail = [&](const T* row) { return load_partial(row + whole, queries - whole); };
        Vec<T> sum = tail(share) * (tail(value) - tail(mean));
        for (int64_t q = 0; q < whole; q += kLanes<T>) {
          sum += load(share + q) * (load(value + q) - load(mean + q));
        }
        static_cast<T*>(args.grad)[out.edge[k]] = reduce_sum(sum);
      }
    }
  });
}

}  // namespace

void rwr(const RwrArgs& args, const Context& context) {
  if (args.is_empty()) return;
  dispatch_wide_dtype(args.dtype, [&](auto tag) { Solver<decltype(tag)>(args, context).run(); });
}

void rwr_weight_grad(const RwrWeightGradArgs& args, const Context& context) {
  dispatch_wide_dtype(args.dtype, [&](auto tag) { weight_grad<decltype(tag)>(args, context); });
}

}  // namespace stg::STG_ISA
