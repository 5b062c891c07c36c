// The CPU kernels for few channels. A band of batch rows is transposed into a tile
// [node][channel][V vectors], so that each edge is read once for the whole band.
#pragma once

#include "ops/aggregate/rows.h"
#include "ops/aggregate/tiles.h"

namespace stg::STG_ISA::narrow {

constexpr int kMaxChannels = 7;
constexpr int kBlock = 16;  // nodes transposed at a time

inline bool suits(const AggregateArgs& args, int lanes) {
  return args.nodes > 0 && args.channels > 0 && args.channels <= std::min(kMaxChannels, lanes / 2) &&
         args.batch >= 3 * args.channels;
}

// One band's part of a tensor [batch, nodes, width], for the nodes from begin to end.
template <class A, int V>
struct Block {
  static constexpr int64_t kRows = V * kLanes<A>;
  const AggregateArgs& args;
  int64_t band, begin, end;

  Slice slice(int v, int64_t width, bool per_row = true) const {
    const int64_t b = band * kRows + v * kLanes<A>, stride = per_row ? args.nodes * width : 0;
    const int64_t rows = std::clamp<int64_t>(args.batch - b, 0, kLanes<A>);
    return {b * stride + begin * width, stride, rows, (end - begin) * width, V};
  }
  template <class T>
  void read(const T* source, int64_t width, Lanes<A>* tile, bool per_row = true) const {
    for (int v = 0; v < V; ++v) pack<A>(source, slice(v, width, per_row), tile + v);
  }
  template <class T>
  void write(const Lanes<A>* tile, int64_t width, T* target) const {
    for (int v = 0; v < V; ++v) unpack<A>(tile + v, slice(v, width), target);
  }
  void read_floats(const void* source, int64_t width, Lanes<A>* tile) const {
    dispatch_dtype(args.dtype, [&](auto tag) {
      using T = decltype(tag);
      if constexpr (std::is_same_v<Acc<T>, A>) read(static_cast<const T*>(source), width, tile);
    });
  }
  void write_floats(const Lanes<A>* tile, int64_t width, void* target) const {
    dispatch_dtype(args.dtype, [&](auto tag) {
      using T = decltype(tag);
      if constexpr (std::is_same_v<Acc<T>, A>) write(tile, width, static_cast<T*>(target));
    });
  }
  // grad_y times the scale.
  void read_gradient(const void* grad_y, Lanes<A>* tile) const {
    Lanes<A> scale[kBlock * 2 * V];
    read_floats(grad_y, args.sides * args.channels, tile);
    read(static_cast<const A*>(args.scale), args.sides, scale, args.mask);
    for (int64_t slot = 0; slot < (end - begin) * args.sides; ++slot) {
      for (int64_t c = 0; c < args.channels; ++c) {
        for (int v = 0; v < V; ++v) tile[(slot * args.channels + c) * V + v].value *= scale[slot * V + v].value;
      }
    }
  }
  // Zeroes the masked cells of a tile as wide as x, and leaves the mask as ones and zeros.
  void apply_mask(Lanes<A>* tile, Lanes<A>* mask) const {
    read(args.mask, 1, mask);
    for (int64_t j = 0; j < end - begin; ++j) {
      for (int64_t c = 0; c < args.channels; ++c) {
        for (int v = 0; v < V; ++v) {
          Vec<A>& cell = tile[(j * args.channels + c) * V + v].value;
          cell = mask[j * V + v].value != 0 ? cell : Vec<A>{};
        }
      }
    }
  }
};

template <class A, int V>
class Kernels {
  using B = Block<A, V>;
  using Tile = Lanes<A>;
  static constexpr int kBlockTile = kBlock * 2 * kMaxChannels * V;

  const AggregateArgs& args;
  const Context& context;
  const int64_t channels = args.channels, sides = args.sides, bands = ceil_div(args.batch, B::kRows);
  const A* const weight = static_cast<const A*>(args.weight);

  template <class Body>
  void for_each_block(int64_t band, int64_t begin, int64_t end, const Body& body) const {
    for (; begin < end; begin += kBlock) body(B{args, band, begin, std::min(begin + kBlock, end)});
  }

  // Calls fill(block, tile) on every block of a band, and then use(block, tile) on every block.
  // A tile has `width` values for each node.
  template <class Fill, class Use>
  void for_each_band(const Csr& a, const Csr& b, int64_t width, const Fill& fill, const Use& use) const {
    const int64_t size = args.nodes * width * V;
    if (bands >= 2 * context.threads) {  // each thread keeps a tile in its own cache
      const std::unique_ptr<Tile[]> tiles(new Tile[context.threads * size]);
      parallel_for(context, bands, 4000 / size, [&](int64_t begin, int64_t end, int thread) {
        for (int64_t band = begin; band < end; ++band) {
          Tile* tile = tiles.get() + thread * size;
          for_each_block(band, 0, args.nodes, [&](const B& block) { fill(block, tile); });
          for_each_block(band, 0, args.nodes, [&](const B& block) { use(block, tile); });
        }
      });
      return;
    }
    const std::unique_ptr<Tile[]> tile(new Tile[size]);
    for (int64_t band = 0; band < bands; ++band) {
      fill_shared(band, width, [&](const B& block) { fill(block, tile.get()); });
      parallel_rows(context, a, b, 1, width * V, [&](int64_t, int64_t begin, int64_t end) {
        for_each_block(band, begin, end, [&](const B& block) { use(block, tile.get()); });
      });
    }
  }

  template <class Fill>
  void fill_shared(int64_t band, int64_t width, const Fill& fill) const {
    parallel_for(context, args.nodes, kBlock * (512 / (width * V)), [&](int64_t begin, int64_t end, int) {
      for_each_block(band, begin, end, fill);
    });
  }

  // The values of x, and after them the mask.
  int64_t x_width() const { return channels + (args.mask != nullptr); }
  template <class P>
  P* mask_part(P* tile) const { return tile + args.nodes * channels * V; }
  void fill_x(const B& block, Tile* tile) const {
    Tile* values = tile + block.begin * channels * V;
    block.read_floats(args.x, channels, values);
    if (args.mask) block.apply_mask(values, mask_part(tile) + block.begin * V);
  }

  // Adds the weighted cells of a row's neighbours, which lie `width` apart, and returns their weight.
  STG_INLINE A gather(const Csr& csr, int64_t row, const Tile* cells, int64_t width, Vec<A> (&sum)[V]) const {
    A total = 0;
    for_each_neighbour(csr, row, [&](int64_t other, int64_t edge) {
      const A w = weight[edge];
      total += w;
      for (int v = 0; v < V; ++v) sum[v] += w * cells[other * width * V + v].value;
    });
    return total;
  }

  __attribute__((noinline)) void forward_block(const B& block, const Tile* tile) const {
    Tile y[kBlockTile], scale[kBlock * 2 * V];
    for (int64_t side = 0; side < sides; ++side) {
      const Csr csr = args.senders(side);
      for (int64_t i = block.begin; i < block.end; ++i) {
        const int64_t slot = (i - block.begin) * sides + side;
        if (args.mask) {
          Vec<A> divisor[V] = {};
          if (args.normalize) gather(csr, i, mask_part(tile), 1, divisor);
          for (int v = 0; v < V; ++v) {
            const auto alone = (divisor[v] < least_divisor<A>()) & (divisor[v] > -least_divisor<A>());
            scale[slot * V + v].value = !args.normalize ? splat<A>(1) : alone ? Vec<A>{} : 1 / divisor[v];
          }
        }
        for (int64_t c = 0; c < channels; ++c) {
          Vec<A> sum[V] = {};
          const A divisor = gather(csr, i, tile + c * V, channels, sum);
          Tile* cell = y + (slot * channels + c) * V;
          if (args.mask) {
            for (int v = 0; v < V; ++v) cell[v].value = sum[v] * scale[slot * V + v].value;
            continue;
          }
          const A s = scale_for(divisor, args.normalize);
          if (block.band == 0) static_cast<A*>(args.scale)[i * sides + side] = s;
          for (int v = 0; v < V; ++v) cell[v].value = sum[v] * s;
        }
      }
    }
    block.write_floats(y, sides * channels, args.y);
    if (args.mask) block.write(scale, sides, static_cast<A*>(args.scale));
  }

  __attribute__((noinline)) void grad_x_block(const B& block, const Tile* tile, void* target) const {
    Tile grad[kBlockTile], mask[kBlock * V];
    const Csr rows[2] = {args.receivers(0), args.receivers(sides - 1)};
    for (int64_t j = block.begin; j < block.end; ++j) {
      for (int64_t c = 0; c < channels; ++c) {
        Vec<A> sum[V] = {};
        for (int64_t side = 0; side < sides; ++side) {
          gather(rows[side], j, tile + (side * channels + c) * V, sides * channels, sum);
        }
        for (int v = 0; v < V; ++v) grad[((j - block.begin) * channels + c) * V + v].value = sum[v];
      }
    }
    if (args.mask) block.apply_mask(grad, mask);
    block.write_floats(grad, channels, target);
  }

  __attribute__((noinline)) void grad_weight_block(const B& block, const Tile* tile, int64_t side,
                                                   const void* grad_y, A* total) const {
    Tile grad[kBlockTile], y[kBlockTile];
    block.read_gradient(grad_y, grad);
    if (args.normalize) block.read_floats(args.y, sides * channels, y);
    const Csr csr = args.senders(side);
    for (int64_t i = block.begin; i < block.end; ++i) {
      const int64_t own = ((i - block.begin) * sides + side) * channels * V;
      for_each_neighbour(csr, i, [&](int64_t j, int64_t edge) {
        Vec<A> dot{};
        for (int64_t k = 0; k < channels * V; ++k) {
          Vec<A> mean = args.normalize ? y[own + k].value : Vec<A>{};
          if (args.mask) mean *= mask_part(tile)[j * V + k % V].value;
          dot += grad[own + k].value * (tile[j * channels * V + k].value - mean);
        }
        total[edge] += reduce_sum(dot);
      });
    }
  }

 public:
  Kernels(const AggregateArgs& args, const Context& context) : args(args), context(context) {}

  // Parallel over bands, or over nodes where bands are few.
  void forward() const {
    for_each_band(
        args.senders(0), args.senders(sides - 1), x_width(),
        [&](const B& block, Tile* tile) { fill_x(block, tile); },
        [&](const B& block, const Tile* tile) { forward_block(block, tile); });
  }

  void grad_x(const void* grad_y, void* target) const {
    const int64_t width = sides * channels;
    for_each_band(
        args.receivers(0), args.receivers(sides - 1), width,
        [&](const B& block, Tile* tile) { block.read_gradient(grad_y, tile + block.begin * width * V); },
        [&](const B& block, const Tile* tile) { grad_x_block(block, tile, target); });
  }

  // Parallel over nodes only, so that each edge sums its bands in order.
  void grad_weight(const void* grad_y, A* total) const {
    const std::unique_ptr<Tile[]> tile(new Tile[args.nodes * x_width() * V]);
    for (int64_t band = 0; band < bands; ++band) {
      fill_shared(band, x_width(), [&](const B& block) { fill_x(block, tile.get()); });
      for (int64_t side = 0; side < sides; ++side) {
        const Csr csr = args.senders(side);
        parallel_rows(context, csr, csr, 1, 2 * channels * V, [&](int64_t, int64_t begin, int64_t end) {
          for_each_block(band, begin, end, [&](const B& block) {
            grad_weight_block(block, tile.get(), side, grad_y, total);
          });
        });
      }
    }
  }
};

template <class A, class Body>
void with_kernels(const AggregateArgs& args, const Context& context, const Body& body) {
  if (args.batch > 2 * kLanes<A>) body(Kernels<A, 4>(args, context));
  else body(Kernels<A, 1>(args, context));
}

}  // namespace stg::STG_ISA::narrow
