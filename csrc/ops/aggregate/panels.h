// The CPU kernel for many batch rows with no mask, where it pays to prepare the graph.
//
// The edges are checked and copied once. The batch is then copied a panel at a time into a tile
// that stays in cache: a few aligned, full vectors for each node, whatever the number of channels.
// Each sum has the terms and the order that it has in the other kernels, so the bits do not depend
// on which one runs.
#pragma once

#include "ops/aggregate/tiles.h"

namespace stg::STG_ISA::panels {

constexpr int kWidth = kLanes<float>;
constexpr int kMostVectors = 8;          // of a node in a tile
constexpr int64_t kMostNodes = 1 << 15;  // a thread's tile then takes up to 16 MB a side

inline int64_t degree(const AggregateArgs& args) {
  return args.senders(0).start(args.nodes) / args.nodes;
}

// Each thread must have enough of the batch to repay the plan. The copies repay themselves where
// wide.h would sum many empty lanes or, with short vectors, spend its time on reading the edges.
inline bool suits(const AggregateArgs& args, const Context& context) {
  const int64_t channels = args.channels;
  if (args.mask || args.nodes == 0 || args.nodes > kMostNodes) return false;
  if (args.batch * channels < (6 + 2 * context.threads) * kWidth) return false;
  if (SenderRange(args).are_few) return false;  // narrow.h then sums in another order
  if (channels < kWidth && channels <= kMostVectors) return true;
  if (kWidth < 16 && channels <= 6 * kWidth) return degree(args) >= 6;
  return degree(args) * (ceil_div(channels, kWidth) * kWidth - channels) >= 6 * channels;
}

// A slot is a node of x, or one side of a node of y.
struct Slots {
  int64_t input, output;

  Slots(const AggregateArgs& args, bool backward)
      : input(args.nodes * (backward ? args.sides : 1)),
        output(args.nodes * (backward ? 1 : args.sides)) {}
};

// A sparse matrix from the slots of the input to those of the output.
class Plan {
 public:
  // Forward, it also fills in args.scale. Parallel over nodes.
  Plan(const AggregateArgs& args, const Context& context, bool backward, int vectors)
      : rows(new Row[Slots(args, backward).output]),
        entries(new Entry[args.sides * args.capacity]) {
    const auto list = [&](int side) {
      return backward ? args.receivers(side) : args.senders(side);
    };
    const Csr lists[2] = {list(0), list(args.sides - 1)};
    parallel_rows(context, lists[0], lists[1], 1, 2, [&](int64_t, int64_t begin, int64_t end, int) {
      dispatch_bool(backward, [&](auto back) { fill<back>(args, lists, vectors, begin, end); });
    });
  }

  // Some rows of the product with a tile. Meanwhile it fetches `step` bytes a row from `ahead`.
  template <int vectors>
  STG_NOINLINE void multiply(const Cell<float>* tile, int64_t begin, int64_t end,
                             Cell<float>* product, uintptr_t ahead, int64_t step) const {
    const Entry* const entries = this->entries.get();
    const Row* const rows = this->rows.get();
    for (int64_t r = begin; r < end; ++r, product += vectors) {
      for (int line = 0; line < vectors * kVectorBytes; line += kLineBytes) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + r * step + line), 0, 2);
      }
      const Row row = rows[r];
      Vec<float> sum[vectors] = {};
      for (const Entry* entry = entries + row.begin; entry < entries + row.end; ++entry) {
        const auto* cells = reinterpret_cast<const Cell<float>*>(
            opaque(reinterpret_cast<const char*>(tile) + entry->offset));
        STG_EACH(v, vectors) sum[v] += entry->weight * cells[v].value;
      }
      STG_EACH(v, vectors) product[v].value = sum[v] * row.scale;
    }
  }

  template <int most = kMostVectors>
  static auto multiply_for(int vectors) {
    if constexpr (most > 1) {
      if (vectors < most) return multiply_for<most - 1>(vectors);
    }
    return &Plan::multiply<most>;
  }

 private:
  struct Entry {
    uint32_t offset;  // of a slot in the tile, in bytes
    float weight;
  };
  struct Row {
    uint32_t begin, end;  // of its entries
    float scale;
  };

  template <bool backward>
  STG_NOINLINE void fill(const AggregateArgs& args, const Csr (&lists)[2], int vectors,
                         int64_t begin, int64_t end) {
    const float* weight = static_cast<const float*>(args.weight);
    float* scale = static_cast<float*>(args.scale);
    const int64_t sides = args.sides, slot_bytes = vectors * kVectorBytes;
    const auto entries_before = [&](int64_t node) {
      return uint32_t(lists[0].start(node)) + (sides > 1 ? lists[1].start(node) : 0);
    };
    Entry* const entries = this->entries.get();
    const uint32_t room = entries_before(end);  // the rows of a corrupt structure may overlap
    uint32_t used = entries_before(begin);
    for (int64_t node = begin; node < end; ++node) {
      uint32_t first = used;
      for (int64_t side = 0; side < sides; ++side) {
        const Csr csr = lists[side];
        float divisor = 0;
        for_each_neighbour(csr, node, [&](int64_t other, int64_t edge) STG_INLINE_LAMBDA {
          const int64_t slot = backward ? other * sides + side : other;
          const float w = backward ? weight[edge] * scale[slot] : weight[edge];
          if (used < room) entries[used++] = {uint32_t(slot * slot_bytes), w};
          divisor += w;
        });
        if (backward) continue;
        const int64_t slot = node * sides + side;
        scale[slot] = scale_for(divisor, args.normalize);
        rows[slot] = {std::exchange(first, used), used, scale[slot]};
      }
      if (backward) rows[node] = {first, used, 1};
    }
  }

  const std::unique_ptr<Row[]> rows;
  const std::unique_ptr<Entry[]> entries;
};

// How the batch is cut into panels of `rows` batch rows and `columns` channels. In a tile these lie
// end to end or, if `transposed`, as in tiles.h.
struct Cut {
  bool transposed = false;
  int vectors = 0;
  int64_t rows = 0, columns = 0, parts = 0, count = 0;  // a batch row's parts; panels in all

  // The cut with the least work for the busiest thread. The costs are for one node of a panel.
  Cut(const AggregateArgs& args, const Context& context, int64_t slots) {
    const int64_t channels = args.channels, edges = 1 + degree(args);
    int64_t least = INT64_MAX;
    const auto consider = [&](bool transpose, int64_t height, int64_t width) {
      const int64_t v = ceil_div(height * width, kWidth), split = ceil_div(channels, width);
      const int64_t panels = split * ceil_div(args.batch, height);
      const int64_t load = slots * v * kVectorBytes <= kTileBytes ? kNearLoad : kFarLoad;
      const int64_t moves = transpose ? v : height * ceil_div(width, kWidth);
      const int64_t cost = edges * (kEdge + v * load) + moves * kMove;
      if (ceil_div(panels, context.threads) * cost >= least) return;
      least = ceil_div(panels, context.threads) * cost;
      transposed = transpose, vectors = int(v), rows = height, columns = width;
      parts = split, count = panels;
    };
    const int64_t most = std::min(kMostVectors, kBestBytes / kVectorBytes);
    if (channels <= kMostVectors) {
      for (int64_t v = channels; v <= std::max(most, channels); v += channels) {
        consider(true, v / channels * kWidth, channels);
      }
    }
    for (int64_t v = 1; v <= most; ++v) {
      consider(false, std::max<int64_t>(v * kWidth / channels, 1), std::min(channels, v * kWidth));
    }
  }

 private:
  static constexpr int64_t kTileBytes = 640 << 10;  // what stays in a core's own cache
  static constexpr int kBestBytes = 256;            // of a node; more gains nothing
  static constexpr int64_t kEdge = 3, kNearLoad = 4, kFarLoad = 6, kMove = 16;  // relative costs
};

// Copies `lines` lines of `count` values.
template <class From, class To>
STG_INLINE void copy_lines(const From* from, int64_t from_stride, To* to, int64_t to_stride,
                           int64_t lines, int count) {
  const int last = count - kWidth;
  if (last < 0) {
    for (; lines > 0; --lines, from += from_stride, to += to_stride) {
      store_partial(to, load_partial(from, count), count);
    }
    return;
  }
  for (; lines > 0; --lines, from += from_stride, to += to_stride) {
    for (int c = 0; c < last; c += kWidth) store(to + c, load(opaque(from + c)));
    store(to + last, load(from + last));
  }
}

// One panel of a tensor [batch, slots, channels].
template <class T>
class Panel {
 public:
  Panel(const AggregateArgs& args, const Cut& cut, int64_t index, T* tensor, int64_t slots)
      : cut(cut), channels(args.channels), stride(slots * channels) {
    const int64_t row = index / cut.parts * cut.rows, column = index % cut.parts * cut.columns;
    rows = std::min(cut.rows, args.batch - row);
    columns = std::min(cut.columns, channels - column);
    first = tensor + row * stride + column;
  }

  void read(int64_t begin, int64_t end, Cell<float>* tile) const {
    if (cut.transposed) {
      return pack_rows(first + begin * channels, stride, rows, (end - begin) * channels,
                       cut.rows / kWidth, tile);
    }
    for (int64_t r = 0; r < rows; ++r) {
      copy_lines(first + r * stride + begin * channels, channels,
                 reinterpret_cast<float*>(tile) + r * columns, cut.vectors * kWidth, end - begin,
                 columns);
    }
  }

  void write(int64_t begin, int64_t end, const Cell<float>* tile) const {
    if (cut.transposed) {
      return unpack_rows(first + begin * channels, stride, rows, (end - begin) * channels,
                         cut.rows / kWidth, tile);
    }
    for (int64_t r = 0; r < rows; ++r) {
      copy_lines(reinterpret_cast<const float*>(tile) + r * columns, cut.vectors * kWidth,
                 first + r * stride + begin * channels, channels, end - begin, columns);
    }
  }

  // Where the next panel starts, if this one is of whole batch rows.
  uintptr_t next() const { return uintptr_t(first) + rows * stride * sizeof(T); }

  // The hardware does not follow so many streams, so this fetches the block after that at `begin`.
  // GCC drops a call that only prefetches, unless it is inlined.
  STG_INLINE void prefetch_after(int64_t begin) const {
    if (cut.parts > 1) return;
    const int64_t at = (begin + kBlockNodes) * channels;
    uintptr_t row = at < stride ? uintptr_t(first + at) : next();
    for (int64_t r = 0; r < rows; ++r, row += stride * sizeof(T)) {
      for (size_t line = 0; line < kBlockNodes * channels * sizeof(T); line += kLineBytes) {
        __builtin_prefetch(reinterpret_cast<const void*>(row + line));
      }
    }
  }

 private:
  const Cut& cut;
  const int64_t channels, stride;
  int64_t rows, columns;
  T* first;
};

// Parallel over panels.
template <class T>
void run(const AggregateArgs& args, const Context& context, bool backward, const T* input,
         T* output) {
  const Slots slots(args, backward);
  const Cut cut(args, context, slots.input);
  const Plan plan(args, context, backward, cut.vectors);
  const auto multiply = Plan::multiply_for(cut.vectors);
  const int64_t cells = slots.input * cut.vectors;
  const int64_t step = cut.rows * cut.columns * sizeof(T) * slots.input / slots.output;
  const std::unique_ptr<Cell<float>[]> tiles(new Cell<float>[context.threads * cells]);
  const int64_t grain = 10000 / (args.nodes + args.capacity);
  parallel_shares(context, cut.count, grain, [&](int64_t begin, int64_t end, int thread) {
    Cell<float>*tile = &tiles[thread * cells], product[kBlockNodes * kMostVectors];
    // Spare lanes are summed too, and stray subnormal numbers there would slow that down.
    if (cut.rows * cut.columns % kWidth) std::fill_n(tile, cells, Cell<float>{});
    for (int64_t index = begin; index < end; ++index) {
      const Panel<const T> from(args, cut, index, input, slots.input);
      const Panel<T> to(args, cut, index, output, slots.output);
      for (int64_t s = 0; s < slots.input; s += kBlockNodes) {
        from.prefetch_after(s);
        from.read(s, std::min(s + kBlockNodes, slots.input), tile + s * cut.vectors);
      }
      for (int64_t s = 0; s < slots.output; s += kBlockNodes) {
        const int64_t last = std::min(s + kBlockNodes, slots.output);
        to.prefetch_after(s);
        (plan.*multiply)(tile, s, last, product, from.next(), cut.parts > 1 ? 0 : step);
        to.write(s, last, product);
      }
    }
  });
}

// From x to y or, `backward`, from grad_y to grad_x. False where another kernel is quicker.
template <class T>
bool try_run(const AggregateArgs& args, const Context& context, bool backward, const void* input,
             void* output) {
  if constexpr (std::is_same_v<Acc<T>, float>) {
    if (!suits(args, context)) return false;
    run(args, context, backward, static_cast<const T*>(input), static_cast<T*>(output));
    return true;
  }
  return false;
}

}  // namespace stg::STG_ISA::panels
