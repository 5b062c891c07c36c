// A warp takes a row of one graph, and each lane one edge at a time. Backward recomputes the
// logits. Every output has one writer, and nothing is shared but through shuffles.
#include "cuda/launch.cuh"
#include "ops/gumbel_sigmoid/device.cuh"
#include "ops/tadg_sparse_edges/args.h"

namespace stg::cuda {
namespace {

constexpr int kThreads = 128, kWarps = kThreads / kWarp;

template <class A>
struct Edge {
  int64_t at = -1;  // its place in [batch, capacity], or -1 if the entry does not count
  A scores[kScores] = {}, noisy_logit = 0;
};

// The edges into one node of one graph.
template <class A>
struct Row {
  const TadgSparseEdgesArgs& args;
  const int64_t graph, node;
  const Csr csr = args.side(kIncoming);
  const int64_t begin = csr.start(node), end = csr.start(node + 1);

  __device__ __forceinline__ Unit<A> unit(int64_t h) const {
    return Unit<A>(static_cast<const A*>(args.units) + (graph * args.hidden + h) * kUnitSize);
  }

  __device__ __forceinline__ int64_t place(int64_t entry) const {
    if (entry >= end) return -1;
    const int32_t other = csr.node[entry], id = csr.edge[entry];
    return csr.in_range(other, id) && other != node ? graph * args.capacity + id : -1;
  }

  // Calls body(place) on this lane's edges, which are the same ones at each call.
  template <class Body>
  __device__ __forceinline__ void for_each_own(const Body& body) const {
    for (int64_t entry = begin + threadIdx.x % kWarp; entry < end; entry += kWarp) {
      if (const int64_t at = place(entry); at >= 0) body(at);
    }
  }

  __device__ __forceinline__ Edge<A> score(const ScalarSampler<A>& sampler, int64_t entry) const {
    Edge<A> edge;
    edge.at = place(entry);
    if (edge.at < 0) return edge;
    const int64_t first = graph * args.nodes;
    const A* query = static_cast<const A*>(args.query) + (first + node) * args.rank();
    const A* key = static_cast<const A*>(args.key) + (first + csr.node[entry]) * args.rank();
    STG_UNROLL
    for (int c = 0; c < kScores; ++c) {
      for (int64_t r = args.first_factor(c); r < args.first_factor(c + 1); ++r) {
        edge.scores[c] += query[r] * key[r];
      }
    }
    for (int64_t h = 0; h < args.hidden; ++h) unit(h).forward(edge.scores, edge.noisy_logit);
    if (args.prior) edge.noisy_logit += static_cast<const A*>(args.prior)[csr.edge[entry]];
    if (sampler.has_noise) {
      const uint64_t position = graph * args.capacity + entry;
      uint64_t blocks[1][4];
      philox<ScalarMath<A>, uint64_t>({position / 4}, sampler.seed, blocks);
      const auto& words = blocks[0];  // indexing them would leave the registers
      const uint64_t word = position & 2 ? (position & 1 ? words[3] : words[2])
                                         : (position & 1 ? words[1] : words[0]);
      edge.noisy_logit += sampler.logistic_noise(uniform_from<float>(uint32_t(word)));
    }
    return edge;
  }
};

template <class A>
__global__ void __launch_bounds__(kThreads) forward_kernel(const TadgSparseEdgesArgs args) {
  const ScalarSampler<A> sampler(args.seed, args.tau, args.hard);
  const int lane = threadIdx.x % kWarp;
  A* weight = static_cast<A*>(args.weight);
  for (int64_t task = global_thread() / kWarp; task < args.batch * args.nodes;
       task += grid_threads() / kWarp) {
    const Row<A> row{args, task / args.nodes, task % args.nodes};
    A degree = 0;
    for (int64_t entry = row.begin + lane; entry < row.end; entry += kWarp) {
      const Edge<A> edge = row.score(sampler, entry);
      if (edge.at >= 0) degree += weight[edge.at] = sampler.value(edge.noisy_logit);
    }
    const A own = 1 / (1 + warp_sum(degree));
    row.for_each_own([&](int64_t at) { weight[at] *= own; });
    if (lane == 0) static_cast<A*>(args.own)[task] = own;
  }
}

// Adds the moments of the warp's 32 edges. Here a lane takes a unit, the same ones at each call,
// and reads the edges from the other lanes. The whole warp calls this.
template <class A>
__device__ __forceinline__ void add_moments(const Row<A>& row, const Edge<A>& edge, A grad_logit,
                                            A* moments) {
  for (int64_t first = 0; first < row.args.hidden; first += kWarp) {
    const int64_t h = first + threadIdx.x % kWarp;
    const bool exists = h < row.args.hidden;
    const Unit<A> unit = row.unit(exists ? h : first);
    A sums[kMoments] = {}, unused[kScores] = {};
    for (int lane = 0; lane < kWarp; ++lane) {
      A scores[kScores];
      STG_UNROLL
      for (int c = 0; c < kScores; ++c) scores[c] = __shfl_sync(kFullWarp, edge.scores[c], lane);
      unit.backward(scores, __shfl_sync(kFullWarp, grad_logit, lane), unused, sums);
    }
    STG_UNROLL
    for (int m = 0; m < kMoments; ++m) {
      if (exists) moments[h * kMoments + m] += sums[m];
    }
  }
}

// Writes the gradients of a row's edges, and adds to the moments. The whole warp calls this.
template <class A>
__device__ __forceinline__ void row_backward(const TadgSparseEdgesBackwardArgs& args,
                                             const Row<A>& row, A* moments) {
  const ScalarSampler<A> sampler(args.seed, args.tau, false);
  const A* grad_weight = static_cast<const A*>(args.grad_weight);
  const int64_t node = row.graph * args.nodes + row.node;
  A sum = 0;
  row.for_each_own(
      [&](int64_t at) { sum += static_cast<const A*>(args.weight)[at] * grad_weight[at]; });
  const A own = static_cast<const A*>(args.own)[node];
  const RowGradient<A> to_sample{warp_sum(sum) + own * static_cast<const A*>(args.grad_own)[node],
                                 own};
  for (int64_t first = row.begin; first < row.end; first += kWarp) {
    const Edge<A> edge = row.score(sampler, first + threadIdx.x % kWarp);
    A grad_logit = 0;
    if (edge.at >= 0) {
      grad_logit = to_sample(grad_weight[edge.at]) * sampler.slope(edge.noisy_logit);
      A grad_scores[kScores] = {}, unused[kMoments] = {};
      for (int64_t h = 0; h < args.hidden; ++h) {
        row.unit(h).backward(edge.scores, grad_logit, grad_scores, unused);
      }
      A* target = static_cast<A*>(args.grad_edges) + edge.at * kEdgeGradients;
      STG_UNROLL
      for (int c = 0; c < kScores; ++c) target[c] = grad_scores[c];
      target[kScores] = grad_logit;
    }
    add_moments(row, edge, grad_logit, moments);
  }
}

// A warp per share of rows.
template <class A>
__global__ void __launch_bounds__(kThreads)
    edges_backward_kernel(const TadgSparseEdgesBackwardArgs args) {
  for (int64_t share = global_thread() / kWarp; share < args.splits * args.batch;
       share += grid_threads() / kWarp) {
    const int64_t split = share / args.batch, last = args.first_row(split + 1);
    for (int64_t node = args.first_row(split); node < last; ++node) {
      row_backward(args, Row<A>{args, share % args.batch, node},
                   static_cast<A*>(args.moments) + share * args.hidden * kMoments);
    }
  }
}

// A thread per element of grad_query (blockIdx.y is the incoming side) or of grad_key.
template <class A>
__global__ void __launch_bounds__(kThreads) gather_kernel(const TadgSparseEdgesBackwardArgs args) {
  const bool of_query = blockIdx.y == kIncoming;
  const Csr csr = args.side(blockIdx.y);
  const int64_t rank = args.rank();
  for (int64_t at = global_thread(); at < args.batch * args.nodes * rank; at += grid_threads()) {
    const int64_t r = at % rank, graph = at / rank / args.nodes;
    const A* factors =
        static_cast<const A*>(of_query ? args.key : args.query) + graph * args.nodes * rank + r;
    const A* grads = static_cast<const A*>(args.grad_edges) +
                     graph * args.capacity * kEdgeGradients + (r >= args.first_factor(1)) +
                     (r >= args.first_factor(2));
    A sum = 0;
    for_each_neighbour(csr, at / rank % args.nodes, [&](int64_t other, int64_t edge) {
      sum += grads[edge * kEdgeGradients] * factors[other * rank];
    });
    static_cast<A*>(of_query ? args.grad_query : args.grad_key)[at] = sum;
  }
}

}  // namespace

void tadg_sparse_edges(const TadgSparseEdgesArgs& args, const Context& context) {
  dispatch_wide_dtype(args.dtype, [&](auto tag) {
    launch(forward_kernel<decltype(tag)>, blocks_for(args.batch * args.nodes, kWarps), kThreads, 0,
           context, args);
  });
}

void tadg_sparse_edges_backward(const TadgSparseEdgesBackwardArgs& args, const Context& context) {
  dispatch_wide_dtype(args.dtype, [&](auto tag) {
    using A = decltype(tag);
    launch(edges_backward_kernel<A>, blocks_for(args.splits * args.batch, kWarps), kThreads, 0,
           context, args);
    const dim3 grid(blocks_for(args.batch * args.nodes * args.rank(), kThreads), 2);
    launch(gather_kernel<A>, grid, kThreads, 0, context, args);
  });
}

}  // namespace stg::cuda
