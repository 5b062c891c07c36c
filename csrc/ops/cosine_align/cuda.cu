// Four steps: sort each item's nodes by kind, write their directions in that order, multiply those
// tile by tile, and decode the winners.
//
// A tile of cosines lives in registers only. It offers the best of each row and column to that
// node's key through an integer atomicMax, whose result does not depend on the order of the offers.
// Every cosine is summed in channel order, so its bits do not depend on where it falls in a tile.
#include "cuda/launch.cuh"
#include "ops/cosine_align/args.h"
#include "ops/cosine_align/formulas.h"
#include "ops/cosine_align/teams.cuh"

namespace stg::cuda {
namespace {

using namespace cosine;
using namespace cosine_teams;

constexpr int kSlab = 8;   // channels in shared memory at a time
constexpr int kKinds = 4;  // of node: 2 * observed + candidate
constexpr int32_t kNobody = INT32_MAX;

STG_HD int64_t depth_of(const CosineAlignArgs& args) {
  return ceil_div(args.channels, kSlab) * kSlab;
}

// The best offer to each node, as integers that grow with the cosine and then fall with the node.
// A float and a node fit one key. A double takes two, and so a second round of offers.
template <class A>
struct Keys {
  using Key = unsigned long long;
  using Bits = std::conditional_t<sizeof(A) == 4, uint32_t, Key>;
  static constexpr int kRounds = sizeof(A) / 4;
  static constexpr Bits kSign = Bits(1) << (8 * sizeof(A) - 1);
  static constexpr Key kNoOffer = 0, kNotFinite = 1;  // below any offer
  Key *first, *second;

  __device__ explicit Keys(const CosineAlignArgs& args)
      : first(reinterpret_cast<Key*>(args.keys)), second(first + args.batch * args.nodes) {}

  __device__ void reset(int64_t row, bool finite) const {
    first[row] = finite ? kNoOffer : kNotFinite;
    if (kRounds == 2) second[row] = 0;
  }

  __device__ void offer(int64_t row, A cosine, int32_t node, int round) const {
    const Bits bits = bit_cast<Bits>(cosine + A(0));  // adding 0 makes -0 tie with +0
    const Key ordered = Bits(bits & kSign ? ~bits : bits | kSign), tie = ~uint32_t(node);
    if (kRounds == 1)
      atomicMax(first + row, ordered << 32 | tie);
    else if (round == 0)
      atomicMax(first + row, ordered);
    else if (first[row] == ordered)
      atomicMax(second + row, tie);
  }

  __device__ int64_t index(int64_t row) const {
    if (first[row] <= kNotFinite) return -1;
    return ~uint32_t(kRounds == 1 ? first[row] : second[row]);
  }

  __device__ A score(int64_t row) const {
    if (first[row] <= kNotFinite) return lone_score(first[row] == kNotFinite ? kInfinity<A> : A(0));
    const Bits ordered = Bits(kRounds == 1 ? first[row] >> 32 : first[row]);
    return score_of(bit_cast<A>(Bits(ordered & kSign ? ordered ^ kSign : ~ordered)));
  }
};

// A block per item. The order within a kind is arbitrary, and no result depends on it.
__global__ void sort_nodes(CosineAlignArgs args) {
  __shared__ int32_t counts[kKinds], cursors[kKinds];
  for (int64_t item = blockIdx.x; item < args.batch; item += gridDim.x) {
    const int64_t first = item * args.nodes;
    const auto kind = [&](int64_t node) {
      const auto* observed = reinterpret_cast<const uint8_t*>(args.observed);
      const auto* eligible = reinterpret_cast<const uint8_t*>(args.candidates);
      return 2 * (observed[first + node] != 0) + (!eligible || eligible[first + node] != 0);
    };
    if (threadIdx.x < kKinds) counts[threadIdx.x] = 0;
    __syncthreads();
    for (int64_t node = threadIdx.x; node < args.nodes; node += blockDim.x) {
      atomicAdd(&counts[kind(node)], 1);
    }
    __syncthreads();
    if (threadIdx.x <= kKinds) {
      int32_t start = 0;
      for (unsigned earlier = 0; earlier < threadIdx.x; ++earlier) start += counts[earlier];
      args.starts[item * (kKinds + 1) + threadIdx.x] = start;
      if (threadIdx.x < kKinds) cursors[threadIdx.x] = start;
    }
    __syncthreads();
    for (int64_t node = threadIdx.x; node < args.nodes; node += blockDim.x) {
      args.order[first + atomicAdd(&cursors[kind(node)], 1)] = int32_t(node);
    }
  }
}

// A team per place in the sorted order.
template <class T>
__global__ void normalise(CosineAlignArgs args) {
  using A = Acc<T>;
  const int64_t depth = depth_of(args);
  for_each_row(args.batch * args.nodes, kTeam, [&](int64_t place, int lane, bool live) {
    const int64_t row = place - place % args.nodes + args.order[place];
    const T* source = static_cast<const T*>(args.z) + row * args.channels;
    A square = 0;
    for (int64_t c = lane; c < args.channels; c += kTeam) square += A(source[c]) * A(source[c]);
    const A length = length_of(warp_sum(square, kTeam));
    if (!live) return;
    A* unit = static_cast<A*>(args.units) + place * depth;
    for (int64_t c = lane; c < depth; c += kTeam) {
      unit[c] = c < args.channels ? A(source[c]) / length : A(0);
    }
    if (lane == 0) Keys<A>(args).reset(row, length == length);
  });
}

// Places in the sorted order. A tile is filled up with the last one, whose offers then repeat.
struct Places {
  int32_t first, end;

  __device__ int32_t operator[](int i) const { return i < end - first ? first + i : end - 1; }
  __device__ int32_t tiles(int side) const { return ceil_div(end - first, side); }
};

// The threads of a block form a 16 x 16 square, and those of a warp a 4 x 8 part of it. Each thread
// sums `size` x `size` cosines, in runs of four rows and four columns that lie 64 apart.
template <class A, int size>
struct Tile {
  static constexpr int kSide = 16 * size, kRuns = size / 4;
  using Quad = Pack<A, 4>;
  struct Shared {
    Quad slabs[2][2][kSlab][kSide / 4 + 1];  // [stage][rows, columns]; the spare quad shifts banks
    int32_t nodes[2][kSide];
  };

  Shared& shared;
  const int y = threadIdx.x / 64 * 4 + threadIdx.x % kWarp / 8;
  const int x = threadIdx.x / kWarp % 2 * 8 + threadIdx.x % 8;
  A sums[size][size] = {};

  // Half of the threads fetch rows and half columns, one slab ahead of the arithmetic.
  __device__ __forceinline__ void multiply(const A* units, const int32_t* order, int64_t depth,
                                           Places rows, Places columns) {
    const int side = threadIdx.x / 128, line = threadIdx.x % 128 / 2, half = threadIdx.x % 2;
    const Places places = side ? columns : rows;
    const Quad* sources[kRuns];
    Quad ahead[kRuns];
    __syncthreads();  // the last tile's offers have read shared.nodes
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int32_t place = places[64 * run + line];
      sources[run] = reinterpret_cast<const Quad*>(units + place * depth) + half;
      if (half == 0) shared.nodes[side][64 * run + line] = order[place];
      if (depth > 0) ahead[run] = *sources[run];
    }
    for (int64_t k = 0; k < depth; k += kSlab) {
      auto& slab = shared.slabs[k / kSlab % 2];
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          slab[side][4 * half + i][16 * run + line / 4].values[line % 4] = ahead[run].values[i];
        }
        if (k + kSlab < depth) ahead[run] = sources[run][(k + kSlab) / 4];
      }
      __syncthreads();  // one is enough: the next slab goes to the other stage
#pragma unroll
      for (int c = 0; c < kSlab; ++c) accumulate(slab[0][c], slab[1][c]);
    }
    if (depth == 0) __syncthreads();  // for shared.nodes
  }

  __device__ __forceinline__ void accumulate(const Quad* rows, const Quad* columns) {
    Quad a[kRuns], b[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      a[run] = rows[16 * run + y];
      b[run] = columns[16 * run + x];
    }
#pragma unroll
    for (int i = 0; i < size; ++i) {
#pragma unroll
      for (int j = 0; j < size; ++j) sums[i][j] += a[i / 4].values[i % 4] * b[j / 4].values[j % 4];
    }
  }

  // Calls offer(node, cosine, match) for the best that this warp holds of each row (side 0) or
  // each column (side 1).
  template <int side, class Offer>
  __device__ __forceinline__ void offer_best(const Offer& offer) const {
    const auto node = [&](int of, int i) {
      return shared.nodes[of][i / 4 * 64 + 4 * (of ? x : y) + i % 4];
    };
#pragma unroll
    for (int i = 0; i < size; ++i) {
      A top = -kInfinity<A>;
#pragma unroll
      for (int j = 0; j < size; ++j) top = std::fmax(top, side ? sums[j][i] : sums[i][j]);
#pragma unroll
      for (int step = side ? 8 : 1; step < (side ? kWarp : 8); step *= 2) {
        top = std::fmax(top, __shfl_xor_sync(kFullWarp, top, step));
      }
      int32_t match = kNobody;
#pragma unroll
      for (int j = 0; j < size; ++j) {
        const int32_t other = node(!side, j);
        if ((side ? sums[j][i] : sums[i][j]) == top && other < match) match = other;
      }
      if (match != kNobody) offer(node(side, i), top, match);
    }
  }
};

// Only the device knows how many tiles an item has, so gridDim.y blocks take them in turn.
template <class A, int size>
__global__ void __launch_bounds__(kThreads, 2) match_tiles(CosineAlignArgs args, int round) {
  using Square = Tile<A, size>;
  constexpr int kSide = Square::kSide;
  __shared__ typename Square::Shared shared;
  const int64_t depth = depth_of(args);
  for (int64_t item = blockIdx.x; item < args.batch; item += gridDim.x) {
    const int64_t first = item * args.nodes;
    const int32_t* starts = args.starts + item * (kKinds + 1);
    const auto offer = [&](int32_t node, A cosine, int32_t match) {
      Keys<A>(args).offer(first + node, cosine, match, round);
    };
    // Kinds 0 and 2 only listen. Kind 3 meets kind 1 once, for the sake of both.
    int64_t turn = blockIdx.y;
    for (int kind = 0; kind < kKinds; ++kind) {
      if (kind == 1) continue;
      const int other = kind < 2 ? 3 : 1;
      const Places rows{starts[kind], starts[kind + 1]}, columns{starts[other], starts[other + 1]};
      const int32_t across = columns.tiles(kSide);
      const int64_t tiles = int64_t(rows.tiles(kSide)) * across;
      for (; turn < tiles; turn += gridDim.y) {
        Square tile{shared};
        tile.multiply(static_cast<const A*>(args.units) + first * depth, args.order + first, depth,
                      {rows.first + int32_t(turn / across) * kSide, rows.end},
                      {columns.first + int32_t(turn % across) * kSide, columns.end});
        tile.template offer_best<0>(offer);
        if (kind == 3) tile.template offer_best<1>(offer);
      }
      turn -= tiles;
    }
  }
}

// A thread per node for scores, and a team per node for fused rows.
template <class T, bool fuse>
__global__ void write_results(CosineAlignArgs args) {
  using A = Acc<T>;
  const Keys<A> keys(args);
  for_each_row(args.batch * args.nodes, fuse ? kTeam : 1, [&](int64_t row, int lane, bool live) {
    if (!live) return;
    const int64_t match = keys.index(row);
    const A score = keys.score(row);
    T* out = static_cast<T*>(args.out);
    if (lane == 0) args.index[row] = match;
    if constexpr (fuse) {
      const T* z = static_cast<const T*>(args.z) + (row - row % args.nodes) * args.channels;
      for (int64_t c = lane; c < args.channels; c += kTeam) {
        const A picked = match < 0 ? A(0) : A(z[match * args.channels + c]);
        out[row * args.channels + c] = T(score * picked);
      }
    } else {
      out[row] = T(score);
    }
  });
}

template <class A, int size>
void launch_tiles(const CosineAlignArgs& args, const Context& context) {
  constexpr int64_t kEnoughBlocks = 8192;
  const int64_t half = ceil_div(args.nodes, 2 * Tile<A, size>::kSide);
  const int64_t turns = std::min(half * (half + 1), ceil_div(kEnoughBlocks, args.batch));
  const dim3 grid(blocks_for(args.batch, 1), unsigned(turns));
  for (int round = 0; round < Keys<A>::kRounds; ++round) {
    launch(match_tiles<A, size>, grid, kThreads, 0, context, args, round);
  }
}

}  // namespace

void cosine_align(const CosineAlignArgs& args, const Context& context) {
  const int64_t rows = args.batch * args.nodes;
  if (rows == 0) return;
  launch(sort_nodes, blocks_for(args.batch, 1), args.nodes > 4096 ? 1024 : 128, 0, context, args);
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    const unsigned team_blocks = blocks_for(rows, kThreads / kTeam);
    launch(normalise<T>, team_blocks, kThreads, 0, context, args);
    if (sizeof(Acc<T>) == 4 && args.nodes > 128)
      launch_tiles<float, 8>(args, context);
    else
      launch_tiles<Acc<T>, 4>(args, context);
    if (args.fuse)
      launch(write_results<T, true>, team_blocks, kThreads, 0, context, args);
    else
      launch(write_results<T, false>, blocks_for(rows, kThreads), kThreads, 0, context, args);
  });
}

}  // namespace stg::cuda
