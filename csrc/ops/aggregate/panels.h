// The CPU kernel for many batch rows with no mask, where it pays to prepare the graph.
//
// The edges are checked and copied once, in breadth-first order, so that one row's neighbours are
// mostly in cache from the row before. The batch is then copied a panel at a time: kPanel aligned
// vectors for each node, of whichever batch rows and channels come next. Each sum has the terms and
// the order that it has in wide.h, so the bits do not depend on which of the two runs.
#pragma once

#include <utility>
#include <vector>

#include "ops/aggregate/rows.h"

namespace stg::STG_ISA::panels {

constexpr int kPanel = 8;
constexpr int kWidth = kLanes<float>;
constexpr int64_t kMostNodes = 1 << 14;  // a thread's panel then takes 4 MB a side

inline int64_t count(const AggregateArgs& args) {
  return ceil_div(args.batch * ceil_div(args.channels, kWidth), kPanel);
}

// The copies repay themselves where rows are long, or so narrow that reading the edges is most of
// the work. One thread makes the plan, so each must have several panels.
inline bool suits(const AggregateArgs& args, const Context& context) {
  if (args.mask || args.channels < kWidth || args.nodes == 0 || args.nodes > kMostNodes)
    return false;
  const int64_t least_degree = args.channels <= 2 * kWidth ? 6 : 12;
  return args.senders(0).start(args.nodes) >= least_degree * args.nodes &&
         count(args) >= 8 + 4 * context.threads;
}

// A sparse matrix from the slots of the input to those of the output. A slot is a node of x, or one
// side of a node of y.
class Plan {
 public:
  struct Entry {
    int32_t slot;
    float weight;
  };
  struct Row {
    int64_t end;  // of its entries
    int32_t slot;
    float scale;
  };
  const int64_t input_slots, output_slots;
  const std::unique_ptr<Row[]> rows;
  const std::unique_ptr<Entry[]> entries;

  // Forward, it also fills in args.scale.
  Plan(const AggregateArgs& args, bool backward)
      : input_slots(args.nodes * (backward ? args.sides : 1)),
        output_slots(args.nodes * (backward ? 1 : args.sides)),
        rows(new Row[output_slots]),
        entries(new Entry[args.sides * args.capacity + 1]) {
    const float* weight = static_cast<const float*>(args.weight);
    float* scale = static_cast<float*>(args.scale);
    const int64_t sides = args.sides, room = sides * args.capacity;
    std::vector<int32_t> order(args.nodes + 1);
    std::vector<int32_t> unseen(args.nodes, 1);
    int64_t found = 0, used = 0, root = 0;
    const auto visit = [&](int64_t node) {
      order[found] = int32_t(node);
      found += std::exchange(unseen[node], 0);
    };
    Row* row = rows.get();
    for (int64_t next = 0; next < args.nodes; ++next) {
      while (found == next) visit(root++);
      const int32_t node = order[next];
      for (int64_t side = 0; side < sides; ++side) {
        float divisor = 0;
        const Csr csr = backward ? args.receivers(side) : args.senders(side);
        for_each_neighbour(csr, node, [&](int64_t other, int64_t edge) STG_INLINE_LAMBDA {
          const int64_t slot = backward ? other * sides + side : other;
          entries[used] = {int32_t(slot), backward ? weight[edge] * scale[slot] : weight[edge]};
          used += used < room;  // the rows of a corrupt structure may overlap
          divisor += weight[edge];
          visit(other);
        });
        const int32_t slot = int32_t(node * sides + side);
        if (!backward) *row++ = {used, slot, scale[slot] = scale_for(divisor, args.normalize)};
      }
      if (backward) *row++ = {used, node, 1};
    }
  }
};

// Where a panel's vectors start in a tensor [batch, slots, channels]. The last vector of a batch
// row overlaps the one before, and past the last batch row they repeat.
struct Columns {
  int64_t offset[kPanel];

  Columns(const AggregateArgs& args, int64_t panel, int64_t slots) {
    const int64_t vectors = ceil_div(args.channels, kWidth);
    STG_EACH(v, kPanel) {
      const int64_t column = std::min(panel * kPanel + v, args.batch * vectors - 1);
      offset[v] = column / vectors * slots * args.channels +
                  std::min(column % vectors * kWidth, args.channels - kWidth);
    }
  }
};

template <class T>
STG_NOINLINE void multiply(const AggregateArgs& args, const Plan& plan, int64_t panel,
                           const T* input, T* output, Cell<float>* tile) {
  constexpr int64_t kAhead = 4;
  const int64_t channels = args.channels, inputs = plan.input_slots, outputs = plan.output_slots;
  const Columns from(args, panel, inputs), to(args, panel, outputs);
  for (int64_t slot = 0; slot < inputs; ++slot, input += channels) {
    STG_EACH(v, kPanel) __builtin_prefetch(output + slot * channels + to.offset[v], 1);
    STG_EACH(v, kPanel) tile[slot * kPanel + v].value = load(input + from.offset[v]);
  }
  const Plan::Entry *const entries = plan.entries.get(), *entry = entries;
  const Plan::Row* const rows = plan.rows.get();
  for (int64_t r = 0; r < outputs; ++r) {
    const Plan::Row row = rows[r];
    const T* later = output + rows[std::min(r + kAhead, outputs - 1)].slot * channels;
    STG_EACH(v, kPanel) __builtin_prefetch(later + to.offset[v], 1);
    Vec<float> sum[kPanel] = {};
    for (; entry < entries + row.end; ++entry) {
      const Cell<float>* cells = opaque(tile + int64_t(entry->slot) * kPanel);
      STG_EACH(v, kPanel) sum[v] += entry->weight * cells[v].value;
    }
    T* target = output + row.slot * channels;
    STG_EACH(v, kPanel) store(target + to.offset[v], sum[v] * row.scale);
  }
}

// From x to y or, `backward`, from grad_y to grad_x; parallel over panels. False where another
// kernel is quicker. That has been measured for AVX2 alone.
template <class T>
bool try_run(const AggregateArgs& args, const Context& context, bool backward, const void* input,
             void* output) {
  if constexpr (kVectorBytes == 32 && std::is_same_v<Acc<T>, float>) {
    if (!suits(args, context)) return false;
    const Plan plan(args, backward);
    const int64_t cells = plan.input_slots * kPanel;
    const std::unique_ptr<Cell<float>[]> tiles(new Cell<float>[context.threads * cells]);
    const int64_t grain = 10000 / (args.nodes + args.capacity);
    parallel_shares(context, count(args), grain, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t panel = begin; panel < end; ++panel) {
        multiply(args, plan, panel, static_cast<const T*>(input), static_cast<T*>(output),
                 &tiles[thread * cells]);
      }
    });
    return true;
  }
  return false;
}

}  // namespace stg::STG_ISA::panels
