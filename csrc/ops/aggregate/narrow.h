// The CPU kernels for few channels, which work on tiles, so that each edge is read once for a whole
// band of batch rows.
#pragma once

#include <memory>

#include "cpu/pages.h"
#include "ops/aggregate/tiles.h"

namespace stg::STG_ISA::narrow {

constexpr int kMaxChannels = 8;  // with more, the wide kernels have full enough vectors
constexpr int kBlockCells = kBlockNodes * 2 * kMaxChannels;

inline bool suits(const AggregateArgs& args, int lanes) {
  return args.nodes > 0 && args.channels > 0 &&
         args.channels <= std::min(lanes - 1, kMaxChannels) &&
         args.batch > 4 * ceil_div(args.channels, 4);
}

// A band's rows are more streams than the hardware follows, so it loses those of the edges too.
// Edges are often listed by target, which puts their weights in the same order.
template <class A>
STG_INLINE void prefetch_edges(const Csr& csr, int64_t row, const A* weight) {
  constexpr int64_t kAhead = 256;
  const int64_t later = csr.start(row) + kAhead;
  __builtin_prefetch(csr.node + later);
  __builtin_prefetch(csr.edge + later);
  __builtin_prefetch(weight + later);
}

// W vectors of a tile are summed at a time.
template <class A, int W>
class Kernels {
 public:
  Kernels(const AggregateArgs& args, const Context& context, int64_t height)
      : args(args), context(context), height(height) {}

  // Parallel over bands, or over nodes where bands are few.
  void forward() const {
    for_each_band(
        args.senders(0), args.senders(sides - 1), x_cells(),
        [&](const Block<A>& block, Cell<A>* tile) { fill_x(block, tile); },
        [&](const Block<A>& block, const Cell<A>* tile) { forward_block(block, tile); });
  }

  void grad_x(const void* grad_y, void* target) const {
    if (const SenderRange senders(args); senders.are_few) {
      return scatter(grad_y, senders.first, senders.last, target);
    }
    const Receivers<A> receivers(args, context);
    for_each_band(
        args.receivers(0), args.receivers(sides - 1), sides * span,
        [&](const Block<A>& block, Cell<A>* tile) {
          tile += block.begin * sides * span;
          block.read(grad_y, sides * args.channels, tile);
          if (args.mask) block.apply_scale(tile);
        },
        [&](const Block<A>& block, const Cell<A>* tile) {
          grad_x_block(block, receivers, tile, target);
        });
  }

  // Parallel over nodes only, so that each edge sums its bands in order.
  void grad_weight(const void* grad_y, A* total) const {
    const auto tile = allocate(args.nodes * x_cells());
    for (int64_t band = 0; band < bands; ++band) {
      parallel_blocks(band, [&](const Block<A>& block) { fill_x(block, tile.get()); });
      for (int64_t side = 0; side < sides; ++side) {
        const Csr csr = args.senders(side);
        parallel_rows(context, csr, csr, 1, 2 * span,
                      [&](int64_t, int64_t begin, int64_t end, int) {
                        for_each_block(band, begin, end, [&](const Block<A>& block) {
                          grad_weight_block(block, tile.get(), side, grad_y, total);
                        });
                      });
      }
    }
  }

 private:
  const AggregateArgs& args;
  const Context& context;
  const int64_t height, sides = args.sides;
  const int64_t span = args.channels * height;  // the vectors of one node of x
  const int64_t bands = ceil_div(args.batch, height* kLanes<A>);

  // With room for the last sum to read past the end.
  static auto allocate(int64_t cells) {
    std::unique_ptr<Cell<A>[]> tile(new Cell<A>[cells + W]);
    prefer_huge_pages(tile.get(), cells * sizeof(Cell<A>));
    return tile;
  }

  template <class Body>
  void for_each_block(int64_t band, int64_t begin, int64_t end, const Body& body) const {
    for (; begin < end; begin += kBlockNodes) {
      body(Block<A>{args, height, band, begin, std::min(begin + kBlockNodes, end)});
    }
  }

  template <class Body>
  void parallel_blocks(int64_t band, const Body& body) const {
    parallel_shares(context, args.nodes, 128 * kBlockNodes, [&](int64_t begin, int64_t end, int) {
      for_each_block(band, begin, end, body);
    });
  }

  // Calls fill(block, tile) on every block of a band, and then use(block, tile) on every block.
  template <class Fill, class Use>
  void for_each_band(const Csr& a, const Csr& b, int64_t cells, const Fill& fill,
                     const Use& use) const {
    if (bands >= 2 * context.threads) {  // each thread keeps a tile in its own cache
      const int64_t size = args.nodes * cells + W;
      const auto tiles = allocate(context.threads * size);
      parallel_shares(context, bands, 2000 / size, [&](int64_t begin, int64_t end, int thread) {
        Cell<A>* tile = tiles.get() + thread * size;
        for (int64_t band = begin; band < end; ++band) {
          for_each_block(band, 0, args.nodes, [&](const Block<A>& block) { fill(block, tile); });
          for_each_block(band, 0, args.nodes, [&](const Block<A>& block) { use(block, tile); });
        }
      });
      return;
    }
    const auto tile = allocate(args.nodes * cells);
    for (int64_t band = 0; band < bands; ++band) {
      parallel_blocks(band, [&](const Block<A>& block) { fill(block, tile.get()); });
      parallel_rows(context, a, b, 1, cells, [&](int64_t, int64_t begin, int64_t end, int) {
        for_each_block(band, begin, end, [&](const Block<A>& block) { use(block, tile.get()); });
      });
    }
  }

  // The tile of x is followed by that of the mask.
  int64_t x_cells() const { return span + (args.mask ? height : 0); }

  STG_NOINLINE void fill_x(const Block<A>& block, Cell<A>* tile) const {
    const auto sends = [&](const Csr& csr) {
      return csr.start(block.begin) < csr.start(block.end);
    };
    if (!sends(args.receivers(0)) && !sends(args.receivers(sides - 1))) return;
    Cell<A>* values = tile + block.begin * span;
    block.read(args.x, args.channels, values);
    if (args.mask) block.apply_mask(values, tile + args.nodes * span + block.begin * height);
  }

  // Adds the weighted cells of a row's neighbours, which lie `stride` apart; returns their weight.
  STG_INLINE static A gather(const Csr& csr, int64_t row, const A* weight, const Cell<A>* cells,
                             int64_t stride, Vec<A> (&sum)[W]) {
    A total = 0;
    prefetch_edges(csr, row, weight);
    cells = opaque(cells);
    for_each_neighbour(csr, row, [&](int64_t other, int64_t edge) STG_INLINE_LAMBDA {
      const A w = weight[edge];
      const Cell<A>* first = opaque(cells + other * stride);
      total += w;
      STG_EACH(v, W) sum[v] += w * first[v].value;
    });
    return total;
  }

  // The scale of each node of a block on one side, when there is a mask.
  STG_NOINLINE void masked_scale(const Block<A>& block, int64_t side, const Cell<A>* mask,
                                 Cell<A>* scale) const {
    const Csr csr = args.senders(side);
    const A* weight = static_cast<const A*>(args.weight);
    for (int64_t i = block.begin; i < block.end; ++i, scale += sides * height) {
      Vec<A> divisor[W] = {};
      if (args.normalize) gather(csr, i, weight, mask, height, divisor);
      STG_EACH(v, W) {
        if (v >= height) break;
        const auto alone = (divisor[v] < 0 ? -divisor[v] : divisor[v]) < least_divisor<A>();
        scale[v].value = !args.normalize ? splat<A>(1) : alone ? Vec<A>{} : 1 / divisor[v];
      }
    }
  }

  template <bool masked>
  STG_NOINLINE void average(const Block<A>& block, int64_t side, const Cell<A>* tile, int64_t k,
                            const Cell<A>* scale, Cell<A>* y) const {
    const Csr csr = args.senders(side);
    const A* weight = static_cast<const A*>(args.weight);
    A* kept = block.band == 0 ? static_cast<A*>(args.scale) + side : nullptr;
    const int64_t stride = span, used = span - k, end = block.end, last = height - 1;
    for (int64_t i = block.begin; i < end; ++i, y += sides * stride, scale += sides * height) {
      Vec<A> sum[W] = {};
      const A s = scale_for(gather(csr, i, weight, tile + k, stride, sum), args.normalize);
      if (!masked && kept) kept[i * sides] = s;
      Cell<A>* target = opaque(y + k);
      STG_EACH(v, W) {
        if (v < used) target[v].value = masked ? sum[v] * scale[v & last].value : sum[v] * s;
      }
    }
  }

  STG_NOINLINE void forward_block(const Block<A>& block, const Cell<A>* tile) const {
    Cell<A> y[kBlockCells], scale[kBlockNodes * 2 * 4 + 4];
    for (int64_t side = 0; side < sides; ++side) {
      if (args.mask) masked_scale(block, side, tile + args.nodes * span, scale + side * height);
      for (int64_t k = 0; k < span; k += W) {
        args.mask ? average<true>(block, side, tile, k, scale + side * height, y + side * span)
                  : average<false>(block, side, tile, k, scale, y + side * span);
      }
    }
    block.write(y, sides * args.channels, args.y);
    if (args.mask) block.write(scale, sides, static_cast<A*>(args.scale));
  }

  STG_NOINLINE void grad_x_block(const Block<A>& block, const Receivers<A>& receivers,
                                 const Cell<A>* tile, void* target) const {
    Cell<A> grad[kBlockCells], mask[kBlockNodes * 4];
    const int64_t begin = block.begin, end = block.end, span = this->span, sides = this->sides;
    for (int64_t k = 0; k < span; k += W) {
      for (int64_t j = begin; j < end; ++j) {
        Vec<A> sum[W] = {};
        for (int64_t side = 0; side < sides; ++side) {
          const Cell<A>* cells = opaque(tile + side * span + k);
          receivers.for_each(side, j, [&](int64_t i, A w) STG_INLINE_LAMBDA {
            const Cell<A>* first = opaque(cells + i * sides * span);
            STG_EACH(v, W) sum[v] += w * first[v].value;
          });
        }
        STG_EACH(v, W) {
          if (k + v < span) grad[(j - begin) * span + k + v].value = sum[v];
        }
      }
    }
    if (args.mask) block.apply_mask(grad, mask);
    block.write(grad, args.channels, target);
  }

  // grad_x where few nodes send to many, as sensors to places. Gathering would jump all over a huge
  // tile. Here each of a fixed number of groups of receivers adds into a small one, in order.
  void scatter(const void* grad_y, int64_t first, int64_t last, void* target) const {
    constexpr int64_t groups = 16;
    const int64_t size = (last - first) * span;
    const auto sums = allocate(groups * size);
    for (int64_t band = 0; band < bands; ++band) {
      parallel_shares(context, groups, 1, [&](int64_t begin, int64_t end, int) {
        for (int64_t group = begin; group < end; ++group) {
          Cell<A>* own = sums.get() + group * size;
          std::fill_n(own, size, Cell<A>{});
          for_each_block(
              band, args.nodes * group / groups, args.nodes * (group + 1) / groups,
              [&](const Block<A>& block) { scatter_block(block, grad_y, first, last, own); });
        }
      });
      parallel_blocks(band, [&](const Block<A>& block) {
        Cell<A> grad[kBlockCells], mask[kBlockNodes * 4];
        std::fill_n(grad, kBlockNodes * span, Cell<A>{});
        const int64_t from = std::max(block.begin, first), to = std::min(block.end, last);
        for (int64_t k = from * span; k < to * span; ++k) {
          for (int64_t group = 0; group < groups; ++group) {
            grad[k - block.begin * span].value += sums[group * size + k - first * span].value;
          }
        }
        if (args.mask && from < to) block.apply_mask(grad, mask);
        block.write(grad, args.channels, target);
      });
    }
  }

  STG_NOINLINE void scatter_block(const Block<A>& block, const void* grad_y, int64_t first,
                                  int64_t last, Cell<A>* sums) const {
    Cell<A> grad[kBlockCells];
    block.read(grad_y, args.channels, grad);
    block.apply_scale(grad);
    const Csr csr = args.senders(0);
    const A* weight = static_cast<const A*>(args.weight);
    const int64_t begin = block.begin, end = block.end, span = this->span;
    for (int64_t k = 0; k < span; k += W) {
      for (int64_t i = begin; i < end; ++i) {
        prefetch_edges(csr, i, weight);
        Vec<A> own[W];
        STG_EACH(v, W) own[v] = grad[(i - begin) * span + k + v].value;
        for_each_neighbour(csr, i, [&](int64_t j, int64_t edge) STG_INLINE_LAMBDA {
          if (uint64_t(j - first) >= uint64_t(last - first)) return;
          const A w = weight[edge];
          Cell<A>* sum = opaque(sums + (j - first) * span + k);
          STG_EACH(v, W) {
            if (k + v < span) sum[v].value += w * own[v];
          }
        });
      }
    }
  }

  STG_NOINLINE void grad_weight_block(const Block<A>& block, const Cell<A>* tile, int64_t side,
                                      const void* grad_y, A* total) const {
    Cell<A> grad[kBlockCells], y[kBlockCells];
    block.read(grad_y, sides * args.channels, grad);
    block.apply_scale(grad);
    if (args.normalize) block.read(static_cast<const void*>(args.y), sides * args.channels, y);
    const Cell<A>* mask = tile + args.nodes * span;
    const Csr csr = args.senders(side);
    for (int64_t i = block.begin; i < block.end; ++i) {
      const int64_t own = ((i - block.begin) * sides + side) * span;
      for_each_neighbour(csr, i, [&](int64_t j, int64_t edge) {
        Vec<A> dot{};
        for (int64_t k = 0; k < span; ++k) {
          Vec<A> mean = args.normalize ? y[own + k].value : Vec<A>{};
          if (args.mask) mean *= mask[j * height + (k & (height - 1))].value;
          dot += grad[own + k].value * (tile[j * span + k].value - mean);
        }
        total[edge] += reduce_sum(dot);
      });
    }
  }
};

// Calls body(kernels) with bands as high as make a node about four vectors.
template <class A, class Body>
void with_kernels(const AggregateArgs& args, const Context& context, const Body& body) {
  int64_t height = 1;
  while (2 * height * args.channels <= 4 && height * kLanes<A> < args.batch) height *= 2;
  const int64_t span = height * args.channels;
  switch (span == 5 || span == 6 ? 6 : ceil_div(span, ceil_div(span, 4))) {
    case 6: return body(Kernels<A, 6>(args, context, height));
    case 4: return body(Kernels<A, 4>(args, context, height));
    case 3: return body(Kernels<A, 3>(args, context, height));
    default: return body(Kernels<A, 2>(args, context, height));
  }
}

}  // namespace stg::STG_ISA::narrow
