// The phases of solving one panel on a GPU. A thread takes a row, with all the panel's queries in
// registers. Between two phases there must be a barrier or a new launch.
#pragma once

#include "cuda/device.cuh"
#include "ops/rwr/edges.cuh"
#include "ops/rwr/layout.h"

namespace stg::cuda {
namespace {

// Combines one value from each thread, in a fixed order, and gives every thread the result.
template <class Value, class Combine>
__device__ Value block_reduce(Value value, Combine combine) {
  constexpr int kWords = sizeof(Value) / 4;
  struct Words {
    uint32_t bits[kWords];
  };
  __shared__ Words of_warp[walk::kMaxThreads / kWarp];
  for (int step = kWarp / 2; step > 0; step /= 2) {
    Words other = bit_cast<Words>(value);
    for (uint32_t& word : other.bits) word = __shfl_xor_sync(kFullWarp, word, step);
    value = combine(value, bit_cast<Value>(other));
  }
  __syncthreads();  // the previous call's readers are done
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = bit_cast<Words>(value);
  __syncthreads();
  value = bit_cast<Value>(of_warp[0]);
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) {
    value = combine(value, bit_cast<Value>(of_warp[warp]));
  }
  return value;
}

template <class Row>
__device__ Row warp_sum_lanes(Row row) {
  for (int lane = 0; lane < Row::kWidth; ++lane) row[lane] = warp_sum(row[lane]);
  return row;
}

template <class Row>
struct Control {
  Row gain;
  walk::Step step;
  walk::Walker walkers[Row::kWidth];
};

template <class Row>
struct Panel {
  using T = typename Row::Scalar;
  using Ranked = walk::Ranked<T>;
  static_assert(sizeof(Control<Row>) <= walk::kControlBytes);

  const RwrArgs& args;
  const walk::Entry<T>* entries;
  Control<Row>* control;
  Row* sums;  // [row blocks, 2] each block's change and mass
  walk::Vectors<Row> vectors;
  int64_t first;            // query
  int lanes;                // in use
  int64_t thread, threads;  // among those that share the rows

  __device__ Panel(const RwrArgs& args, const walk::Layout& layout, int64_t slot, int64_t panel,
                   int row_block)
      : args(args),
        entries(reinterpret_cast<const walk::Entry<T>*>(args.scratch + layout.entries)),
        first(panel * Row::kWidth),
        lanes(args.queries - first < Row::kWidth ? args.queries - first : Row::kWidth),
        thread(int64_t(row_block) * blockDim.x + threadIdx.x),
        threads(int64_t(layout.row_blocks) * blockDim.x) {
    uint8_t* const memory = args.scratch + layout.first_slot + slot * layout.slot_bytes;
    control = reinterpret_cast<Control<Row>*>(memory);
    sums = reinterpret_cast<Row*>(memory + layout.sums);
    Row* const rows = reinterpret_cast<Row*>(memory + layout.vectors);
    const int64_t n = args.nodes;
    vectors = {{rows, rows + n}, rows + 2 * n, rows + 3 * n, memory + layout.flags};
  }

  // One block.
  __device__ void start() const {
    const auto& graph = *reinterpret_cast<const walk::GraphFacts*>(args.scratch);
    double spread = 0;
    if (threadIdx.x == 0) control->gain = Row{};
    for (int lane = 0; lane < lanes; ++lane) {
      walk::QueryFacts facts;
      facts.add<T>(args, first + lane, threadIdx.x, blockDim.x);
      facts =
          block_reduce(facts, [](walk::QueryFacts a, walk::QueryFacts b) { return a.merge(b); });
      if (threadIdx.x > 0) continue;
      walk::Walker& walker = control->walkers[lane];
      walker.start(args, graph, facts);
      control->gain[lane] = walker.gain(args);
      spread = fmax(spread, walker.spread);
    }
    if (threadIdx.x == 0) control->step.start(walk::schedule_for(args, graph, spread));
  }

  // All the panel's blocks. Each row looks for itself among sparse seeds, so nothing is scattered.
  __device__ void load() const {
    for (int64_t row = thread; row < args.nodes; row += threads) {
      Row seed{}, relation{};
      uint8_t flags = args.gradient ? walk::kSeeded : 0;
#pragma unroll
      for (int lane = 0; lane < Row::kWidth; ++lane) {
        if (lane >= lanes || !control->walkers[lane].valid) continue;
        const walk::Walker& walker = control->walkers[lane];
        T weight = 0;
        for (int64_t m = args.seed_node ? 0 : row; m < (args.seed_node ? args.width : row + 1);
             ++m) {
          const walk::Seed<T> entry(args, first + lane, m);
          if (entry.node == row) weight += entry.weight;
        }
        if (args.gradient)
          seed[lane] = walk::adjoint_source<T>(args, walker, first + lane, row);
        else if (weight > 0)
          seed[lane] = T(weight / walker.total);
        if (weight > 0) flags |= args.attached ? walk::kSeeded | walk::kLeaky : walk::kSeeded;
        relation[lane] = weight;
      }
      vectors.flags[row] = flags;
      if (flags & walk::kSeeded) vectors.seed[row] = seed;
      if (flags & walk::kLeaky) vectors.onward[row] = relation;
      vectors.start_row(args, row, args.degree[row]);
    }
  }

  // The sum of a row's terms. The whole warp calls this, and shares each long row.
  __device__ Row sum_terms(const walk::Sweep<Row>& sweep, const WarpEdges& edges) const {
    const int member = threadIdx.x % kWarp;
    Row x{};
    edges.for_own_row([&](int32_t, const auto& slots) {
      walk::Entry<T> some[WarpEdges::kAtOnce] = {};
      STG_UNROLL
      for (int i = 0; i < WarpEdges::kAtOnce; ++i) {
        if (slots[i] >= 0) some[i] = read_whole(entries + slots[i]);
      }
      for (const walk::Entry<T>& entry : some) x = x + sweep.term(entry);
    });
    edges.for_long_rows([&](int owner, int32_t begin, int32_t end) {
      walk::CarefulSum<Row> part;
      for (int32_t k = begin + member; k < end; k += kWarp)
        part.add(sweep.term(read_whole(entries + k)));
      const Row total = warp_sum_lanes(part.sum);
      if (member == owner) x = total;
    });
    return x;
  }

  // All the panel's blocks. `warp_sums` is the block's own, and receives each warp's change and
  // mass.
  __device__ void sweep(Row* warp_sums) const {
    const Csr csr(args.structure, args.gradient ? kOutgoing : kIncoming, args.nodes, args.capacity);
    const int member = threadIdx.x % kWarp;
    walk::Sweep<Row> sweep(vectors, control->step, control->gain);
    for (int64_t row = thread; row - member < args.nodes; row += threads) {
      const Row x = sum_terms(sweep, WarpEdges(csr, row));
      if (row < args.nodes) args.gradient ? sweep.adjoint(row, x) : sweep.forward(row, x);
    }
    if (args.gradient) return;
    const Row change = sweep.kind == walk::kChecked ? warp_sum_lanes(sweep.change) : Row{};
    const Row mass = warp_sum_lanes(sweep.mass.sum);
    if (member == 0) {
      warp_sums[threadIdx.x / kWarp * 2] = change;
      warp_sums[threadIdx.x / kWarp * 2 + 1] = mass;
    }
  }

  // All the panel's blocks, if there are several: end_sweep would be slow on the sums of every
  // warp.
  __device__ void add_warps(Row* warp_sums) const {
    if (args.gradient || threadIdx.x >= 2 * Row::kWidth) return;
    const int which = threadIdx.x / Row::kWidth, lane = threadIdx.x % Row::kWidth;
    double sum = 0;
    for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp)
      sum += warp_sums[2 * warp + which][lane];
    sums[2 * blockIdx.x + which][lane] = T(sum);
  }

  // One block, a warp to a query. It decides convergence from `count` pairs of change and mass.
  __device__ void end_sweep(Row* parts, int count) const {
    walk::Step& step = control->step;
    const int member = threadIdx.x % kWarp;
    bool converged = !args.gradient;
    for (int lane = threadIdx.x / kWarp; !args.gradient && lane < lanes;
         lane += blockDim.x / kWarp) {
      double change = 0, mass = 0;
      for (int part = member; part < count; part += kWarp) {
        change += parts[2 * part][lane];
        mass += parts[2 * part + 1][lane];
      }
      change = warp_sum(change);
      mass = warp_sum(mass);
      if (member > 0) continue;
      walk::Walker& walker = control->walkers[lane];
      if (step.is_last())
        walker.finish(args, mass);
      else
        converged &= walker.advance(args, step.momentum, change, mass);
      control->gain[lane] = walker.gain(args);
    }
    converged = __syncthreads_and(converged);
    if (threadIdx.x == 0) step.advance(args, converged);
  }

  // All the panel's blocks.
  __device__ void store_rows() const {
    Row* const result = vectors.after(control->step.schedule.steps);
    for (int lane = 0; lane < lanes; ++lane) {
      const walk::Walker& walker = control->walkers[lane];
      T* const score = static_cast<T*>(args.score) + (first + lane) * args.columns;
      for (int64_t row = thread; row < args.nodes; row += threads) {
        if (args.gradient)
          walk::store_gradients(args, walker, first + lane, row, result[row][lane]);
        else
          score[row] = result[row][lane] * T(walker.scale);
      }
      if (thread == 0 && args.attached && !args.gradient) score[args.nodes] = walker.hub;
    }
  }

  // One block. Each round finds the best node that the previous round's beats.
  __device__ void store_best(int lane) const {
    Row* const result = vectors.after(control->step.schedule.steps);
    const walk::Walker& walker = control->walkers[lane];
    const auto best_after = [&](Ranked bound) {
      Ranked best = Ranked::none();
      for (int64_t row = threadIdx.x; row < args.nodes; row += blockDim.x) {
        const Ranked found{result[row][lane] * T(walker.scale), int32_t(row)};
        if (found.beats(best) && bound.beats(found) &&
            walk::is_eligible<T>(args, first + lane, row)) {
          best = found;
        }
      }
      return best;
    };
    Ranked mine = best_after({T(HUGE_VAL), -1});
    for (int64_t place = 0; place < args.columns; ++place) {
      const Ranked best = block_reduce(mine, [](Ranked a, Ranked b) { return b.beats(a) ? b : a; });
      if (threadIdx.x == 0) walk::store_ranked(args, walker, first + lane, place, best);
      if (best.node >= 0 && best.node == mine.node) mine = best_after(best);
    }
  }
};

}  // namespace
}  // namespace stg::cuda
