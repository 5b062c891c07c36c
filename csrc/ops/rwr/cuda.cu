// Random walk with restart, parallel over panels of queries and over rows. The host never waits: on
// a large graph it launches the most sweeps that can be needed, and the spare ones return at once.
#include "cuda/launch.cuh"
#include "ops/rwr/panel.cuh"

namespace stg::cuda {
namespace {

using walk::GraphFacts;
using walk::Layout;

constexpr int kGroup = 8;  // threads that share a node's edges while the graph is measured

__device__ GraphFacts block_merge(GraphFacts facts) {
  return block_reduce(facts, [](GraphFacts a, GraphFacts b) { return a.merge(b); });
}

template <class T>
__global__ void __launch_bounds__(walk::kMaxThreads, 1) measure_graph(const RwrArgs args) {
  const Csr out(args.structure, kOutgoing, args.nodes, args.capacity);
  const T* weight = static_cast<const T*>(args.weight);
  const int member = threadIdx.x % kGroup;
  GraphFacts facts;
  for (int64_t at = global_thread(); at - threadIdx.x < args.nodes * kGroup; at += grid_threads()) {
    const int64_t node = at / kGroup;
    const bool inside = node < args.nodes;
    const double degree =
        warp_sum(inside ? facts.add_edges(out, weight, node, member, kGroup) : 0, kGroup);
    if (inside && member == 0) facts.add_degree(args.degree[node] = degree);
  }
  facts = block_merge(facts);
  if (threadIdx.x == 0) reinterpret_cast<GraphFacts*>(args.scratch)[1 + blockIdx.x] = facts;
}

// Writes the entries. Block 0 also totals the facts.
template <class T>
__global__ void __launch_bounds__(walk::kMaxThreads, 1)
    prepare_entries(const RwrArgs args, const Layout layout) {
  const Csr csr(args.structure, args.gradient ? kOutgoing : kIncoming, args.nodes, args.capacity);
  auto* const entries = reinterpret_cast<walk::Entry<T>*>(args.scratch + layout.entries);
  const auto entry = [&](int32_t node, int32_t k) -> walk::Entry<T> {
    if (!csr.in_range(csr.node[k], csr.edge[k])) return {0, 0};
    return {csr.node[k], walk::coefficient<T>(args, node, csr.node[k], csr.edge[k])};
  };
  const int member = threadIdx.x % kWarp;
  for (int64_t row = global_thread(); row - member < args.nodes; row += grid_threads()) {
    const WarpEdges edges(csr, row);
    edges.for_own_row([&](int32_t k, const auto& slots) {
      STG_UNROLL
      for (int i = 0; i < WarpEdges::kAtOnce; ++i) {
        if (slots[i] >= 0) entries[slots[i]] = entry(row, k + i);
      }
    });
    edges.for_long_rows([&](int owner, int32_t begin, int32_t end) {
      for (int32_t k = begin + member; k < end; k += kWarp)
        entries[k] = entry(row - member + owner, k);
    });
  }
  if (blockIdx.x > 0) return;
  auto* const all = reinterpret_cast<GraphFacts*>(args.scratch);
  GraphFacts facts;
  for (int block = threadIdx.x; block < layout.graph_blocks; block += blockDim.x)
    facts.merge(all[1 + block]);
  facts = block_merge(facts);
  if (threadIdx.x == 0) all[0] = facts;
}

// A block solves whole panels. With `in_shared`, their state never leaves shared memory.
template <class Row>
__global__ void __launch_bounds__(walk::kMaxThreads, 1)
    solve_resident(const RwrArgs args, const Layout layout, bool in_shared) {
  __shared__ Control<Row> control;
  __shared__ Row warp_sums[2 * walk::kMaxThreads / kWarp];
  for (int64_t number = blockIdx.x; number < layout.panels; number += gridDim.x) {
    Panel<Row> panel(args, layout, blockIdx.x, number, 0);
    panel.control = &control;
    if (in_shared) {
      panel.vectors.state[0] = dynamic_shared<Row>();
      panel.vectors.state[1] = dynamic_shared<Row>() + args.nodes;
    }
    panel.start();
    __syncthreads();
    panel.load();
    __syncthreads();
    while (!control.step.is_over()) {
      panel.sweep(warp_sums);
      __syncthreads();
      panel.end_sweep(warp_sums, blockDim.x / kWarp);
      __syncthreads();
    }
    if (!args.index) panel.store_rows();
    for (int lane = 0; args.index && lane < panel.lanes; ++lane) panel.store_best(lane);
    __syncthreads();
  }
}

enum Phase { kStart, kLoad, kSweep, kEndSweep, kStoreRows, kStoreBest };

// One phase of the panels from `first` on, a panel to each blockIdx.y.
template <class Row, Phase phase>
__global__ void __launch_bounds__(walk::kMaxThreads, phase == kSweep && Row::kWidth == 1 ? 2 : 1)
    run_phase(const RwrArgs args, const Layout layout, int64_t first) {
  const Panel<Row> panel(args, layout, blockIdx.y, first + blockIdx.y, blockIdx.x);
  if constexpr (phase == kStart) panel.start();
  if constexpr (phase == kLoad) panel.load();
  if constexpr (phase == kSweep || phase == kEndSweep) {
    // Every thread reads this before the barrier in end_sweep, after which it changes.
    if (panel.control->step.is_over()) return;
    if constexpr (phase == kSweep) {
      __shared__ Row warp_sums[2 * walk::kMaxThreads / kWarp];
      panel.sweep(warp_sums);
      __syncthreads();
      panel.add_warps(warp_sums);
    } else {
      panel.end_sweep(panel.sums, layout.row_blocks);
    }
  }
  if constexpr (phase == kStoreRows) panel.store_rows();
  if constexpr (phase == kStoreBest) {
    if (int(blockIdx.x) < panel.lanes) panel.store_best(blockIdx.x);
  }
}

template <class Row>
void solve(const RwrArgs& args, const Layout& layout, const Context& context) {
  if (layout.resident) {
    const int64_t state_bytes = 2 * args.nodes * sizeof(Row);
    const bool fits = state_bytes <= dynamic_shared_limit(solve_resident<Row>);
    launch(solve_resident<Row>, dim3(layout.slots), dim3(layout.threads), fits ? state_bytes : 0,
           context, args, layout, fits);
    return;
  }
  for (int64_t first = 0; first < layout.panels; first += layout.slots) {
    const auto run = [&](auto kernel, int blocks) {
      const dim3 grid(blocks, std::min(layout.slots, layout.panels - first));
      launch(kernel, grid, dim3(layout.threads), 0, context, args, layout, first);
    };
    run(run_phase<Row, kStart>, 1);
    run(run_phase<Row, kLoad>, layout.row_blocks);
    for (int64_t step = 0; step < args.max_steps; ++step) {
      run(run_phase<Row, kSweep>, layout.row_blocks);
      run(run_phase<Row, kEndSweep>, 1);
    }
    if (args.index)
      run(run_phase<Row, kStoreBest>, Row::kWidth);
    else
      run(run_phase<Row, kStoreRows>, layout.row_blocks);
  }
}

// Parallel over nodes, each with `group` threads (one, or a warp) that share its queries.
template <class T>
__global__ void weight_grad(const RwrWeightGradArgs args, int group) {
  const Csr out(args.structure, kOutgoing, args.nodes, args.capacity);
  const int member = threadIdx.x % group;
  for (int64_t node = global_thread() / group; node < args.nodes; node += grid_threads() / group) {
    const T *share = args.term<T>(node, kRwrShare), *mean = args.term<T>(node, kRwrMean);
    for (int32_t k = out.start(node); k < out.start(node + 1); ++k) {
      if (!out.in_range(out.node[k], out.edge[k])) continue;
      const T* value = args.term<T>(out.node[k], kRwrValue);
      T sum = 0;
      for (int64_t q = member; q < args.queries; q += group) sum += share[q] * (value[q] - mean[q]);
      sum = warp_sum(sum, group);
      if (member == 0) static_cast<T*>(args.grad)[out.edge[k]] = sum;
    }
  }
}

}  // namespace

void rwr(const RwrArgs& args, const Context& context) {
  if (args.is_empty()) return;
  dispatch_wide_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Layout layout(args.nodes, args.capacity, args.queries, sizeof(T));
    const dim3 grid(layout.graph_blocks), block(layout.threads);
    launch(measure_graph<T>, grid, block, 0, context, args);
    launch(prepare_entries<T>, grid, block, 0, context, args, layout);
    if (layout.wide)
      solve<walk::Lanes<T, T, walk::kWideRowBytes / sizeof(T)>>(args, layout, context);
    else
      solve<walk::Lanes<T, T, 1>>(args, layout, context);
  });
}

void rwr_weight_grad(const RwrWeightGradArgs& args, const Context& context) {
  constexpr int kThreads = 128;
  const int group = args.queries < 16 ? 1 : kWarp;
  dispatch_wide_dtype(args.dtype, [&](auto tag) {
    launch(weight_grad<decltype(tag)>, dim3(blocks_for(args.nodes, kThreads / group)),
           dim3(kThreads), 0, context, args, group);
  });
}

}  // namespace stg::cuda
