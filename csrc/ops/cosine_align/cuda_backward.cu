// Two steps: measure each node against its match, then gather each node's gradient from its own
// match and from the nodes that picked it, in ascending order. Only integers are added atomically.
#include "cuda/launch.cuh"
#include "ops/cosine_align/args.h"
#include "ops/cosine_align/formulas.h"
#include "ops/cosine_align/teams.cuh"

namespace stg::cuda {
namespace {

using namespace cosine;
using namespace cosine_teams;

constexpr int kPerLane = 4;  // channels that a lane gathers at once

// Who picked a node. Most have at most two pickers, and then nobody has to be searched for.
struct Pickers {
  int32_t count;
  int32_t first_from_end, last;  // both grow from zero
};

__device__ bool has_match(const CosineAlignBackwardArgs& args, int64_t row) {
  return uint64_t(args.index[row]) < uint64_t(args.nodes);
}

// A team per node.
template <class T>
__global__ void measure(CosineAlignBackwardArgs args) {
  using A = Acc<T>;
  const T *z = static_cast<const T*>(args.z), *grad = static_cast<const T*>(args.grad);
  for_each_row(args.batch * args.nodes, kTeam, [&](int64_t row, int lane, bool live) {
    const int64_t node = row % args.nodes;
    const int64_t match = has_match(args, row) ? row - node + args.index[row] : row;
    A own_square = 0, match_square = 0, dot = 0, grad_score = 0;
    for (int64_t c = lane; c < args.channels; c += kTeam) {
      const A a = z[row * args.channels + c], b = z[match * args.channels + c];
      own_square += a * a;
      match_square += b * b;
      dot += a * b;
      if (args.fuse) grad_score += b * A(grad[row * args.channels + c]);
    }
    own_square = warp_sum(own_square, kTeam);
    match_square = warp_sum(match_square, kTeam);
    dot = warp_sum(dot, kTeam);
    grad_score = args.fuse ? warp_sum(grad_score, kTeam) : A(grad[row]);
    if (!live || lane != 0 || !has_match(args, row)) return;
    static_cast<Pair<A>*>(args.pairs)[row] =
        Pair<A>::from_sums(own_square, match_square, dot, grad_score);
    Pickers& pickers = reinterpret_cast<Pickers*>(args.pickers)[match];
    atomicAdd(&pickers.count, 1);
    atomicMax(&pickers.first_from_end, int32_t(args.nodes - node));
    atomicMax(&pickers.last, int32_t(node));
  });
}

// Calls visit(picker) in every lane of the warp, in ascending order. `index` is the item's.
template <class Visit>
__device__ __forceinline__ void for_each_picker(Pickers pickers, const int64_t* index,
                                                int64_t nodes, int64_t node, int lane,
                                                const Visit& visit) {
  const int64_t first = nodes - pickers.first_from_end;
  if (pickers.count <= 2) {
    for (int i = 0; i < pickers.count; ++i) visit(i == 0 ? first : pickers.last);
    return;
  }
  for (int64_t start = first; start <= pickers.last; start += kWarp) {
    const bool picks = start + lane <= pickers.last && index[start + lane] == node;
    for (unsigned found = __ballot_sync(kFullWarp, picks); found; found &= found - 1) {
      visit(start + __ffs(found) - 1);
    }
  }
}

// A warp per node.
template <class T>
__global__ void gather(CosineAlignBackwardArgs args) {
  using A = Acc<T>;
  const int64_t channels = args.channels;
  const T *z = static_cast<const T*>(args.z), *grad = static_cast<const T*>(args.grad);
  const auto* pairs = static_cast<const Pair<A>*>(args.pairs);
  for_each_row(args.batch * args.nodes, kWarp, [&](int64_t row, int lane, bool) {
    const int64_t node = row % args.nodes, first = row - node;
    const Pickers pickers = reinterpret_cast<const Pickers*>(args.pickers)[row];
    for (int64_t start = 0; start < channels; start += kPerLane * kWarp) {
      const auto for_each_channel = [&](const auto& body) {
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) {
          if (const int64_t c = start + i * kWarp + lane; c < channels) body(i, c);
        }
      };
      A self[kPerLane] = {}, sums[kPerLane] = {};
      for_each_channel([&](int i, int64_t c) { self[i] = z[row * channels + c]; });
      if (has_match(args, row)) {
        const Pair<A> pair = pairs[row];
        const T* match = z + (first + args.index[row]) * channels;
        for_each_channel(
            [&](int i, int64_t c) { sums[i] = pair.own_gradient(self[i], A(match[c])); });
      }
      for_each_picker(pickers, args.index + first, args.nodes, node, lane, [&](int64_t picker) {
        const Pair<A> pair = pairs[first + picker];
        const int64_t offset = (first + picker) * channels;
        for_each_channel([&](int i, int64_t c) {
          sums[i] += pair.match_gradient(A(z[offset + c]), self[i]);
          if (args.fuse) sums[i] += score_of(pair.cosine) * A(grad[offset + c]);
        });
      });
      T* target = static_cast<T*>(args.grad_z) + row * channels;
      for_each_channel([&](int i, int64_t c) { target[c] = T(sums[i]); });
    }
  });
}

}  // namespace

void cosine_align_backward(const CosineAlignBackwardArgs& args, const Context& context) {
  const int64_t rows = args.batch * args.nodes;
  fill_zero(args.pickers, rows * sizeof(Pickers), context);
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(measure<T>, blocks_for(rows, kThreads / kTeam), kThreads, 0, context, args);
    launch(gather<T>, blocks_for(rows, kThreads / kWarp), kThreads, 0, context, args);
  });
}

}  // namespace stg::cuda
