// A block takes 64 rows of one graph and sweeps along them in tiles of 64 x 64 edges. Each thread
// holds 4 x 4 edges in registers, so half a warp shares a row. Backward recomputes the logits.
#include "cuda/launch.cuh"
#include "ops/gumbel_sigmoid/device.cuh"
#include "ops/tadg_edges/args.h"
#include "ops/tadg_edges/unit.h"

namespace stg::cuda {
namespace {

constexpr int kSide = 16, kThreads = kSide * kSide, kWarps = kThreads / kWarp;
constexpr int kTile = 4 * kSide;
constexpr int kStride = kSide + 1;  // Fours per row of shared memory; odd, against bank conflicts

// Unlike Pack<double, 4>, it asks no more alignment than dynamic shared memory has.
template <class A>
struct alignas(16) Four {
  A values[4];
};

template <class A>
using SharedRow = Four<A>[kStride];

template <class A>
struct SharedFactors {
  SharedRow<A> queries[kSide], keys[kSide];  // [factor][node]: kSide factors of one tile's nodes
};

template <class A>
struct SharedGradients {
  SharedFactors<A> factors;
  SharedRow<A> grad_scores[kTile];
  A moments[kWarp][kWarps][kMoments];  // of kWarp units at a time
};

// One thread's view of a tile. Methods that synchronise say so: the whole block must call them.
template <class T>
struct Tile {
  using A = Acc<T>;
  using Scores = A[4][4][kScores];

  const A *queries, *keys, *units, *prior;  // of this graph
  int64_t graph, nodes, hidden, rank, starts[kScores + 1];
  int64_t first_row = 0, first_column = 0;
  int x = threadIdx.x % kSide, y = threadIdx.x / kSide;

  template <class Args>
  __device__ __forceinline__ Tile(const Args& args, int64_t graph)
      : graph(graph),
        nodes(args.nodes),
        hidden(args.hidden),
        rank(args.rank0 + args.rank1 + args.rank2),
        starts{0, args.rank0, args.rank0 + args.rank1, rank} {
    queries = static_cast<const A*>(args.query) + graph * nodes * rank;
    keys = static_cast<const A*>(args.key) + graph * nodes * rank;
    units = static_cast<const A*>(args.units) + graph * hidden * kUnitSize;
    prior = static_cast<const A*>(args.prior);
  }

  // The i-th of this thread's four rows; empty past the last node.
  __device__ __forceinline__ RowShare<T> row(int i) const {
    const int64_t node = first_row + 4 * y + i;
    if (node >= nodes) return {0, 0, 0, 4 * x, kSide};
    return {(graph * nodes + node) * nodes, nodes, node, 4 * x, kSide};
  }
  __device__ __forceinline__ Quad quad(int i) const {
    return {first_column + 4 * x, row(i).length};
  }

  // Loads the factors from `begin` on, with zeros from `end` on and past the last node.
  // Synchronises.
  __device__ __forceinline__ void stage(SharedFactors<A>& shared, int64_t begin,
                                        int64_t end) const {
    const auto four_nodes = [&](const A* factors, int64_t node) {
      Four<A> pack;
      STG_UNROLL
      for (int i = 0; i < 4; ++i) {
        pack.values[i] =
            begin + x < end && node + i < nodes ? factors[(node + i) * rank + begin + x] : 0;
      }
      return pack;
    };
    const auto query = four_nodes(queries, first_row + 4 * y),
               key = four_nodes(keys, first_column + 4 * y);
    __syncthreads();
    shared.queries[x][y] = query;
    shared.keys[x][y] = key;
    __syncthreads();
  }

  // Synchronises.
  __device__ __forceinline__ void compute_scores(SharedFactors<A>& shared, Scores& scores) const {
    STG_UNROLL
    for (int c = 0; c < kScores; ++c) {
      for_each_edge([&](int i, int j) { scores[i][j][c] = 0; });
      for (int64_t begin = starts[c]; begin < starts[c + 1]; begin += kSide) {
        stage(shared, begin, starts[c + 1]);
        const int count = starts[c + 1] - begin < kSide ? starts[c + 1] - begin : kSide;
        for (int r = 0; r < count; ++r) {
          const auto query = shared.queries[r][y], key = shared.keys[r][x];
          for_each_edge([&](int i, int j) { scores[i][j][c] += query.values[i] * key.values[j]; });
        }
      }
    }
  }

  __device__ __forceinline__ void compute_logits(const Scores& scores, A (&logits)[4][4]) const {
    for_each_edge([&](int i, int j) { logits[i][j] = 0; });
    STG_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (prior) quad(i).read(prior + row(i).diagonal * nodes, logits[i]);
    }
    for (int64_t h = 0; h < hidden; ++h) {
      const Unit<A> unit(units + h * kUnitSize);
      for_each_edge([&](int i, int j) { unit.forward(scores[i][j], logits[i][j]); });
    }
  }

  // Adds to the share's moments, of which each has one writer. Synchronises.
  __device__ __forceinline__ void mlp_backward(SharedGradients<A>& shared, const Scores& scores,
                                               const A (&grad_logits)[4][4], Scores& grad_scores,
                                               A* moments) const {
    for (int64_t begin = 0; begin < hidden; begin += kWarp) {
      const int count = hidden - begin < kWarp ? hidden - begin : kWarp;
      __syncthreads();
      for (int h = 0; h < count; ++h) {
        const Unit<A> unit(units + (begin + h) * kUnitSize);
        A own[kMoments] = {};
        for_each_edge([&](int i, int j) {
          unit.backward(scores[i][j], grad_logits[i][j], grad_scores[i][j], own);
        });
        STG_UNROLL
        for (int m = 0; m < kMoments; ++m) {
          const A sum = warp_sum(own[m]);
          if (threadIdx.x % kWarp == 0) shared.moments[h][threadIdx.x / kWarp][m] = sum;
        }
      }
      __syncthreads();
      if (int(threadIdx.x) < count * kMoments) {
        A sum = 0;
        for (int w = 0; w < kWarps; ++w)
          sum += shared.moments[threadIdx.x / kMoments][w][threadIdx.x % kMoments];
        moments[begin * kMoments + threadIdx.x] += sum;
      }
    }
  }

  // Adds score c's part to both gradients. A thread takes factor x of four rows and of four
  // columns, the same ones in every tile, so each entry has one writer. Synchronises.
  __device__ __forceinline__ void score_backward(SharedGradients<A>& shared, int c,
                                                 const Scores& grads, A* grad_query, A* grad_key,
                                                 bool first_band) const {
    const auto add = [](A& sum, A term, bool first) { sum = first ? term : sum + term; };
    __syncthreads();
    STG_UNROLL
    for (int i = 0; i < 4; ++i) {
      shared.grad_scores[4 * y + i][x] = {
          {grads[i][0][c], grads[i][1][c], grads[i][2][c], grads[i][3][c]}};
    }
    for (int64_t begin = starts[c]; begin < starts[c + 1]; begin += kSide) {
      stage(shared.factors, begin, starts[c + 1]);
      A by_row[4] = {}, by_column[4] = {};
      for (int step = 0; step < kSide; ++step) {
        const auto query = shared.factors.queries[x][step], key = shared.factors.keys[x][step];
        STG_UNROLL
        for (int i = 0; i < 4; ++i) {
          const auto along = shared.grad_scores[4 * y + i][step],
                     down = shared.grad_scores[4 * step + i][y];
          STG_UNROLL
          for (int j = 0; j < 4; ++j) {
            by_row[i] += along.values[j] * key.values[j];
            by_column[j] += down.values[j] * query.values[i];
          }
        }
      }
      if (begin + x >= starts[c + 1]) continue;
      STG_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int64_t receiver = first_row + 4 * y + i, sender = first_column + 4 * y + i;
        if (receiver < nodes)
          add(grad_query[receiver * rank + begin + x], by_row[i], first_column == 0);
        if (sender < nodes) add(grad_key[sender * rank + begin + x], by_column[i], first_band);
      }
    }
  }

  template <class Body>
  __device__ __forceinline__ static void for_each_edge(const Body& body) {
    STG_UNROLL
    for (int edge = 0; edge < 16; ++edge) body(edge / 4, edge % 4);
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, sizeof(Acc<T>) == 4 ? 2 : 1)
    edges_kernel(TadgEdgesArgs args) {
  using A = Acc<T>;
  const ScalarSampler<A> sampler(args.seed, args.tau, args.hard);
  T* out = static_cast<T*>(args.out);
  const int64_t bands = ceil_div(args.nodes, kTile);
  for (int64_t task = blockIdx.x; task < args.batch * bands; task += gridDim.x) {
    Tile<T> tile(args, task / bands);
    tile.first_row = task % bands * kTile;
    A degrees[4] = {};
    for (; tile.first_column < args.nodes; tile.first_column += kTile) {
      A scores[4][4][kScores], logits[4][4];
      tile.compute_scores(*dynamic_shared<SharedFactors<A>>(), scores);
      tile.compute_logits(scores, logits);
      STG_UNROLL
      for (int i = 0; i < 4; ++i)
        degrees[i] += tile.row(i).sample(sampler, tile.quad(i), logits[i], out);
    }
    STG_UNROLL
    for (int i = 0; i < 4; ++i) tile.row(i).normalize(degrees[i], out);
  }
}

// Backward along the tile's 64 rows, into the sums of the given share.
template <class T>
__device__ __forceinline__ void band_backward(const TadgEdgesBackwardArgs& args, Tile<T>& tile,
                                              int64_t share) {
  using A = Acc<T>;
  auto& shared = *dynamic_shared<SharedGradients<A>>();
  const ScalarSampler<A> sampler(args.seed, args.tau, false);
  const T* grad_out = static_cast<const T*>(args.grad_out);
  RowGradient<A> to_sample[4];
  STG_UNROLL
  for (int i = 0; i < 4; ++i)
    to_sample[i] = tile.row(i).gradient(static_cast<const T*>(args.transition), grad_out);

  for (tile.first_column = 0; tile.first_column < args.nodes; tile.first_column += kTile) {
    A scores[4][4][kScores], logits[4][4], grad_scores[4][4][kScores] = {};
    tile.compute_scores(shared.factors, scores);
    tile.compute_logits(scores, logits);
    STG_UNROLL
    for (int i = 0; i < 4; ++i) {
      tile.row(i).backward(sampler, to_sample[i], tile.quad(i), grad_out, logits[i]);
      if (args.grad_logits)
        tile.quad(i).write(static_cast<A*>(args.grad_logits) + tile.row(i).first, logits[i]);
    }
    tile.mlp_backward(shared, scores, logits, grad_scores,
                      static_cast<A*>(args.moments) + share * args.hidden * kMoments);
    STG_UNROLL
    for (int c = 0; c < kScores; ++c) {
      tile.score_backward(shared, c, grad_scores,
                          static_cast<A*>(args.grad_query) + tile.graph * args.nodes * tile.rank,
                          static_cast<A*>(args.grad_key) + share * args.nodes * tile.rank,
                          tile.first_row < args.splits * kTile);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) edges_backward_kernel(TadgEdgesBackwardArgs args) {
  for (int64_t share = blockIdx.x; share < args.batch * args.splits; share += gridDim.x) {
    Tile<T> tile(args, share % args.batch);
    for (tile.first_row = share / args.batch * kTile; tile.first_row < args.nodes;
         tile.first_row += args.splits * kTile) {
      band_backward(args, tile, share);
    }
  }
}

}  // namespace

void tadg_edges(const TadgEdgesArgs& args, const Context& context) {
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(edges_kernel<T>, blocks_for(args.batch * ceil_div(args.nodes, kTile), 1), kThreads,
           sizeof(SharedFactors<Acc<T>>), context, args);
  });
}

void tadg_edges_backward(const TadgEdgesBackwardArgs& args, const Context& context) {
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(edges_backward_kernel<T>, blocks_for(args.batch * args.splits, 1), kThreads,
           sizeof(SharedGradients<Acc<T>>), context, args);
  });
}

}  // namespace stg::cuda
