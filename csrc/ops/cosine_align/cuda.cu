// Four steps: sort each item's nodes by kind, write their directions in that order, multiply those
// tile by tile, and decode the winners. A node's position in the sorted order is its place.
//
// A tile of cosines lives in one warp's registers. It offers the best of each row and column to
// that place's key through an integer atomicMax, whose result does not depend on the order of the
// offers. Every cosine is summed in the same order, so its bits do not depend on where it falls in
// a tile.
#include "cuda/launch.cuh"
#include "ops/cosine_align/args.h"
#include "ops/cosine_align/formulas.h"
#include "ops/cosine_align/products.cuh"
#include "ops/cosine_align/teams.cuh"

namespace stg::cuda {
namespace {

using namespace cosine;
using namespace cosine_products;
using namespace cosine_teams;

constexpr int kKinds = 4;  // of node: 2 * observed + candidate
constexpr int kTileWarps = 4;

// The directions, as [slabs, batch * nodes, kChunks].
template <class Product>
struct Units {
  typename Product::Chunk* chunks;
  int64_t slabs, places;

  __device__ explicit Units(const CosineAlignArgs& args)
      : chunks(static_cast<typename Product::Chunk*>(args.units)),
        slabs(ceil_div(args.channels, kChunks * Product::kChannels)),
        places(args.batch * args.nodes) {}

  __device__ auto* at(int64_t slab, int64_t place) const {
    return chunks + (slab * places + place) * kChunks;
  }
};

// The best offer to each place, as integers that grow with the cosine and then fall with the match.
// A float and a match fit one key. A double takes two, and so a second round of offers.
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

  __device__ void reset(int64_t place, bool finite) const {
    first[place] = finite ? kNoOffer : kNotFinite;
    if (kRounds == 2) second[place] = 0;
  }

  __device__ void offer(int64_t place, A cosine, int32_t match, int round) const {
    const Bits bits = bit_cast<Bits>(cosine + A(0));  // adding 0 makes -0 tie with +0
    const Key ordered = Bits(bits & kSign ? ~bits : bits | kSign), tie = ~uint32_t(match);
    if (kRounds == 1)
      atomicMax(first + place, ordered << 32 | tie);
    else if (round == 0)
      atomicMax(first + place, ordered);
    else if (first[place] == ordered)
      atomicMax(second + place, tie);
  }

  __device__ int64_t match(int64_t place) const {
    if (first[place] <= kNotFinite) return -1;
    return ~uint32_t(kRounds == 1 ? first[place] : second[place]);
  }

  __device__ A score(int64_t place) const {
    if (first[place] <= kNotFinite)
      return lone_score(first[place] == kNotFinite ? kInfinity<A> : A(0));
    const Bits ordered = Bits(kRounds == 1 ? first[place] >> 32 : first[place]);
    return score_of(bit_cast<A>(Bits(ordered & kSign ? ordered ^ kSign : ~ordered)));
  }
};

// A block per item, and a warp per run of its nodes. The sort is stable, so that within a kind the
// places run by graph, and within a graph the lowest place is the lowest node.
__global__ void __launch_bounds__(1024) sort_nodes(CosineAlignArgs args) {
  __shared__ int32_t counts[kKinds][kWarp];
  const unsigned warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const int64_t run = ceil_div(args.nodes, blockDim.x) * kWarp;
  const auto* observed = reinterpret_cast<const uint8_t*>(args.observed);
  const auto* eligible = reinterpret_cast<const uint8_t*>(args.candidates);
  for (int64_t item = blockIdx.x; item < args.batch; item += gridDim.x) {
    const int64_t first = item * args.nodes;
    int32_t cursors[kKinds] = {};
    const auto scan = [&](bool write) {
      for (int64_t at = warp * run + lane; at < (warp + 1) * run; at += kWarp) {
        int own = -1;
        int32_t node = 0;
        if (at < args.nodes) {
          node = args.member(at);
          own = 2 * (observed[first + node] != 0) + (!eligible || eligible[first + node] != 0);
        }
        STG_UNROLL
        for (int kind = 0; kind < kKinds; ++kind) {
          const unsigned same = __ballot_sync(kFullWarp, own == kind);
          const int32_t place = cursors[kind] + count_lower_lanes(same);
          if (write && own == kind) args.order[first + place] = node;
          cursors[kind] += __popc(same);
        }
      }
    };
    scan(false);
    __syncthreads();  // the last item has read its counts
    STG_UNROLL
    for (int kind = 0; kind < kKinds; ++kind) {
      if (lane == 0) counts[kind][warp] = cursors[kind];
    }
    __syncthreads();
    int32_t start = 0;
    STG_UNROLL
    for (int kind = 0; kind < kKinds; ++kind) {
      if (threadIdx.x == 0) args.starts[item * (kKinds + 1) + kind] = start;
      for (unsigned other = 0; other < blockDim.x / kWarp; ++other) {
        if (other == warp) cursors[kind] = start;
        start += counts[kind][other];
      }
    }
    if (threadIdx.x == 0) args.starts[item * (kKinds + 1) + kKinds] = start;
    scan(true);
  }
}

// A team per place.
template <class T, class Product>
__global__ void normalise(CosineAlignArgs args) {
  using A = Acc<T>;
  const Units<Product> units(args);
  for_each_row(units.places, kTeam, [&](int64_t place, int lane, bool live) {
    const int64_t row = place - place % args.nodes + args.order[place];
    const T* source = static_cast<const T*>(args.z) + row * args.channels;
    A square = 0;
    for (int64_t c = lane; c < args.channels; c += kTeam) square += A(source[c]) * A(source[c]);
    const A length = length_of(warp_sum(square, kTeam));
    if (!live) return;
    for (int64_t chunk = lane; chunk < units.slabs * kChunks; chunk += kTeam) {
      A values[Product::kChannels];
      STG_UNROLL
      for (int k = 0; k < Product::kChannels; ++k) {
        const int64_t c = chunk * Product::kChannels + k;
        values[k] = (c < args.channels ? A(source[c]) : A(0)) / length * Product::kScale;
      }
      units.at(chunk / kChunks, place)[chunk % kChunks] = Product::encode(values);
    }
    if (lane == 0) Keys<A>(args).reset(place, length == length);
  });
}

struct Places {
  int32_t first, end;
};

// Calls offer(place, sum, match) for the best of each row (side 0) or each column (side 1).
template <int side, class A, class Offer>
__device__ __forceinline__ void offer_best(const Sums<A>& sums, Places rows, Places columns,
                                           const Offer& offer) {
  STG_UNROLL
  for (int i = 0; i < 8; ++i) {
    A own = -kInfinity<A>;
    int match = 0;
    STG_UNROLL
    for (int j = 0; j < 8; ++j) {
      const A sum = side ? sums[j][i] : sums[i][j];
      if (sum > own) own = sum, match = j;
    }
    A top = own;
    STG_UNROLL
    for (int step = side ? 4 : 1; step < (side ? kWarp : 4); step *= 2) {
      top = std::fmax(top, __shfl_xor_sync(kFullWarp, top, step));
    }
    const int32_t row = rows.first + tile_row(side ? match : i);
    const int32_t column = columns.first + tile_column(side ? i : match);
    if (own == top && top > -kInfinity<A>) offer(side ? column : row, top, side ? row : column);
  }
}

// Sets the sums across two graphs to NaN. False, in every lane, if the tile has no other.
template <class A>
__device__ __forceinline__ bool separate_graphs(const CosineAlignArgs& args, int64_t first,
                                                Places rows, Places columns, Sums<A>& sums) {
  const auto graph_at = [&](Places places, int offset) {
    return args.graph[args.order[first + min(places.first + offset, places.end - 1)]];
  };
  if (graph_at(rows, kTileRows - 1) < graph_at(columns, 0) ||
      graph_at(columns, kTileColumns - 1) < graph_at(rows, 0)) {
    return false;
  }
  int64_t of_column[8];
  STG_UNROLL
  for (int j = 0; j < 8; ++j) of_column[j] = graph_at(columns, tile_column(j));
  STG_UNROLL
  for (int i = 0; i < 8; ++i) {
    const int64_t of_row = graph_at(rows, tile_row(i));
    STG_UNROLL
    for (int j = 0; j < 8; ++j) {
      if (of_row != of_column[j]) sums[i][j] = std::numeric_limits<A>::quiet_NaN();
    }
  }
  return true;
}

// A tile reads past the end of its rows and columns, into other places or the scratch's padding.
// Those sums start as NaN, and so lose every comparison. So do those across two graphs.
template <class Product, bool graphs>
__device__ __forceinline__ void match_tile(const CosineAlignArgs& args, int64_t first, Places rows,
                                           Places columns, bool mutual, int round) {
  using A = typename Product::Real;
  const auto start = [](bool inside) {
    return inside ? A(0) : std::numeric_limits<A>::quiet_NaN();
  };
  Sums<A> sums;
  STG_UNROLL
  for (int i = 0; i < 8; ++i) {
    STG_UNROLL
    for (int j = 0; j < 8; ++j) {
      sums[i][j] = start(rows.first + tile_row(i) < rows.end) +
                   start(columns.first + tile_column(j) < columns.end);
    }
  }
  if (graphs && !separate_graphs(args, first, rows, columns, sums)) return;
  const Units<Product> units(args);
#pragma unroll 1
  for (int64_t slab = 0; slab < units.slabs; ++slab) {
    Product::add_slab(units.at(slab, first + rows.first), units.at(slab, first + columns.first),
                      sums);
  }
  const auto offer = [&](int32_t place, A sum, int32_t match) {
    Keys<A>(args).offer(first + place, sum * (1 / Product::kScale / Product::kScale), match, round);
  };
  offer_best<0>(sums, rows, columns, offer);
  if (mutual) offer_best<1>(sums, rows, columns, offer);
}

// Only the device knows how many tiles an item has, so the warps along x take them in turn.
// Neighbouring warps share their rows through the L1 cache.
template <class Product, bool graphs>
__global__ void __launch_bounds__(kTileWarps* kWarp, Product::kBlocksAtOnce)
    match_tiles(CosineAlignArgs args, int round) {
  for (int64_t item = blockIdx.y; item < args.batch; item += gridDim.y) {
    const int32_t* starts = args.starts + item * (kKinds + 1);
    int64_t turn = global_thread() / kWarp;
    // Kinds 0 and 2 only listen. Kind 3 meets kind 1 once, for the sake of both.
#pragma unroll 1
    for (int kind = 0; kind < kKinds; ++kind) {
      if (kind == 1) continue;
      const int other = kind < 2 ? 3 : 1;
      const Places rows{starts[kind], starts[kind + 1]}, columns{starts[other], starts[other + 1]};
      const int32_t across = ceil_div(columns.end - columns.first, kTileColumns);
      const int64_t tiles = int64_t(ceil_div(rows.end - rows.first, kTileRows)) * across;
      for (; turn < tiles; turn += grid_threads() / kWarp) {
        match_tile<Product, graphs>(
            args, item * args.nodes, {rows.first + int32_t(turn / across) * kTileRows, rows.end},
            {columns.first + int32_t(turn % across) * kTileColumns, columns.end}, kind == 3, round);
      }
      turn -= tiles;
    }
  }
}

// A thread per place for scores, and a team per place for fused rows.
template <class T, bool fuse>
__global__ void write_results(CosineAlignArgs args) {
  using A = Acc<T>;
  const Keys<A> keys(args);
  for_each_row(args.batch * args.nodes, fuse ? kTeam : 1, [&](int64_t place, int lane, bool live) {
    if (!live) return;
    const int64_t first = place - place % args.nodes, row = first + args.order[place];
    const int64_t match = keys.match(place) < 0 ? -1 : args.order[first + keys.match(place)];
    const A score = keys.score(place);
    T* __restrict__ out = static_cast<T*>(args.out);
    if (lane == 0) args.index[row] = match;
    if constexpr (fuse) {
      const T* __restrict__ z = static_cast<const T*>(args.z) + first * args.channels;
      for (int64_t c = lane; c < args.channels; c += kTeam) {
        const A picked = match < 0 ? A(0) : A(z[match * args.channels + c]);
        out[row * args.channels + c] = T(score * picked);
      }
    } else {
      out[row] = T(score);
    }
  });
}

template <class T, class Product>
void align(const CosineAlignArgs& args, const Context& context) {
  const int64_t places = args.batch * args.nodes;
  const unsigned team_blocks = blocks_for(places, kThreads / kTeam);
  launch(normalise<T, Product>, team_blocks, kThreads, 0, context, args);

  constexpr int64_t kEnoughBlocks = 32768;
  const int64_t even_tiles =
      ceil_div(args.nodes, 2 * kTileRows) * ceil_div(args.nodes, 2 * kTileColumns);
  const dim3 grid(std::min(ceil_div(even_tiles, kTileWarps), ceil_div(kEnoughBlocks, args.batch)),
                  std::min(args.batch, kEnoughBlocks));
  for (int round = 0; round < Keys<Acc<T>>::kRounds; ++round) {
    launch(args.graph ? match_tiles<Product, true> : match_tiles<Product, false>, grid,
           kTileWarps * kWarp, 0, context, args, round);
  }

  if (args.fuse)
    launch(write_results<T, true>, team_blocks, kThreads, 0, context, args);
  else
    launch(write_results<T, false>, blocks_for(places, kThreads), kThreads, 0, context, args);
}

}  // namespace

void cosine_align(const CosineAlignArgs& args, const Context& context) {
  if (args.batch * args.nodes == 0) return;
  launch(sort_nodes, blocks_for(args.batch, 1), args.nodes > 2048 ? 1024 : 128, 0, context, args);
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    if constexpr (std::is_same_v<T, double>)
      align<T, DoubleProduct>(args, context);
    else if (args.allow_tf32)
      align<T, TensorProduct<false>>(args, context);
    else
      align<T, TensorProduct<true>>(args, context);
  });
}

}  // namespace stg::cuda
