// Solves one panel on the CPU, with a query in each SIMD lane.
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "ops/rwr/region.h"

namespace stg::STG_ISA {
namespace {

template <class Row>
class Panel {
  using T = typename Row::Scalar;
  using Ranked = walk::Ranked<T>;
  static constexpr int kWidth = Row::kWidth;
  // Sums over rows go block by block, so they do not depend on how threads share the blocks.
  static constexpr int32_t kBlock = 512;

  struct Sums {
    Row change, mass;
  };

 public:
  explicit Panel(const RwrArgs& args)
      : args_(args),
        places_(args.index ? std::min(args.columns, args.nodes) : 0),
        rows_(buffer<Row>(4 * args.nodes)),
        flags_(buffer<uint8_t>(args.nodes)),
        sums_(buffer<Sums>(ceil_div(args.nodes, kBlock))),
        best_(buffer<Ranked>(kWidth * places_)) {
    const auto part = [&](int which) { return rows_.get() + which * args.nodes; };
    vectors_ = {{part(0), part(1)}, part(2), part(3), flags_.get()};
  }

  // Solves the queries from `first` on, as many as fit, and writes their part of the output.
  void solve(const Region<T>& region, walk::Walker* walkers, int64_t first,
             const walk::Schedule& schedule, const Context& context) {
    region_ = &region;
    walkers_ = walkers + first;
    first_ = first;
    lanes_ = std::min<int64_t>(kWidth, args_.queries - first);
    load();
    Row* const result = iterate(schedule, context);
    if (args_.gradient) store_gradients(result);
    else if (args_.index) store_best(result);
    else store_scores(result);
  }

 private:
  // Calls body(lane, m) for m < count, in an order that suits both sides of a transposition.
  template <class Body>
  STG_INLINE void for_tiles(int64_t count, Body body) const {
    for (int64_t tile = 0; tile < count; tile += 32) {
      for (int lane = 0; lane < lanes_; ++lane) {
        for (int64_t m = tile; m < std::min(tile + 32, count); ++m) body(lane, m);
      }
    }
  }

  Row& touch(walk::RowFlag flag, int32_t row) {
    Row& values = (flag == walk::kSeeded ? vectors_.seed : vectors_.onward)[row];
    if (!(flags_[row] & flag)) {
      values = Row{};
      flags_[row] |= flag;
    }
    return values;
  }

  void load() {
    const Region<T>& region = *region_;
    std::fill_n(flags_.get(), region.size, 0);
    for_tiles(args_.gradient && !args_.attached ? 0 : args_.width, [&](int lane, int64_t m) {
      const walk::Seed<T> seed(args_, first_ + lane, m);
      if (seed.weight == 0 || !walkers_[lane].valid) return;
      const int32_t row = region.row_of[seed.node];
      if (!args_.gradient) touch(walk::kSeeded, row)[lane] += T(seed.weight / walkers_[lane].total);
      if (args_.attached) touch(walk::kLeaky, row)[lane] += seed.weight;
    });
    for_tiles(args_.gradient ? args_.nodes : 0, [&](int lane, int64_t node) {
      touch(walk::kSeeded, region.row_of[node])[lane] =
          walk::adjoint_source<T>(args_, walkers_[lane], first_ + lane, node);
    });
    for (int32_t row = 0; row < region.size; ++row) {
      vectors_.start_row(args_, row, args_.degree[region.node_of[row]]);
    }
  }

  Row* iterate(const walk::Schedule& schedule, const Context& context) {
    walk::Step<Row> step{};
    for (step.start(schedule); !step.is_over();) {
      for (int lane = 0; lane < lanes_; ++lane) step.gain[lane] = walkers_[lane].gain(args_);
      const int32_t rows = region_->rows_within(step.number), blocks = ceil_div(rows, kBlock);
      const int64_t work = (int64_t(region_->start[rows]) + rows) * ceil_div(sizeof(Row), kVectorBytes);
      parallel_for(context, blocks, work < 40000 ? blocks : 1, [&](int64_t begin, int64_t end, int) {
        for (int64_t block = begin; block < end; ++block) {
          const int32_t first = block * kBlock, last = std::min(first + kBlock, rows);
          if (args_.gradient) sweep<true>(step, first, last);
          else sums_[block] = sweep<false>(step, first, last);
        }
      });
      step.advance(args_, !args_.gradient && end_sweep(step, blocks));
    }
    return vectors_.after(step.schedule.steps);
  }

  template <bool adjoint>
  __attribute__((noinline)) Sums sweep(const walk::Step<Row>& step, int64_t first, int64_t last) const {
    constexpr int kPiece = 16;
    walk::Sweep<Row> sweep(vectors_, step);
    const int32_t* const start = region_->start.get();
    const walk::Entry<T>* const entries = region_->entries.get();
    for (int64_t row = first; row < last; ++row) {
      const int64_t begin = start[row], end = start[row + 1];
      walk::CarefulSum<Row> x;
      if (__builtin_expect(end - begin <= walk::kLongRow, true)) {
        x.sum = walk::sum_entries(entries, begin, end, sweep.current);
      } else {
        for (int64_t k = begin; k < end; k += kPiece) {
          x.add(walk::sum_entries(entries, k, std::min(k + kPiece, end), sweep.current));
        }
      }
      adjoint ? sweep.adjoint(row, x.sum) : sweep.forward(row, x.sum);
    }
    return {sweep.change, sweep.mass.sum};
  }

  // True if every query has converged.
  bool end_sweep(const walk::Step<Row>& step, int32_t blocks) {
    double change[kWidth] = {}, mass[kWidth] = {};
    for (int32_t block = 0; block < blocks; ++block) {
      for (int lane = 0; lane < kWidth; ++lane) {
        change[lane] += sums_[block].change[lane];
        mass[lane] += sums_[block].mass[lane];
      }
    }
    bool converged = true;
    for (int lane = 0; lane < lanes_; ++lane) {
      if (step.is_last()) walkers_[lane].finish(args_, mass[lane]);
      else converged &= walkers_[lane].advance(args_, step.momentum, change[lane], mass[lane]);
    }
    return converged;
  }

  void store_scores(Row* result) const {
    T* const score = static_cast<T*>(args_.score) + first_ * args_.columns;
    for_tiles(args_.nodes, [&](int lane, int64_t node) {
      const int32_t row = region_->row_of[node];
      score[lane * args_.columns + node] = (row < 0 ? 0 : result[row][lane]) * T(walkers_[lane].scale);
    });
    for (int lane = 0; args_.attached && lane < lanes_; ++lane) {
      score[lane * args_.columns + args_.nodes] = walkers_[lane].hub;
    }
  }

  void store_gradients(Row* result) const {
    for_tiles(args_.nodes, [&](int lane, int64_t node) {
      const T adjoint = result[region_->row_of[node]][lane];
      walk::store_gradients(args_, walkers_[lane], first_ + lane, node, adjoint);
    });
  }

  // Each lane keeps a heap with the worst of its best on top, which starts full of empty places.
  void store_best(Row* result) const {
    const auto beats = [](const Ranked& a, const Ranked& b) { return a.beats(b); };
    std::fill_n(best_.get(), lanes_ * places_, Ranked::none());
    for_tiles(places_ > 0 ? region_->size : 0, [&](int lane, int64_t row) {
      Ranked* const heap = best_.get() + lane * places_;
      const Ranked found{result[row][lane] * T(walkers_[lane].scale), region_->node_of[row]};
      if (!found.beats(heap[0]) || !walk::is_eligible<T>(args_, first_ + lane, found.node)) return;
      std::pop_heap(heap, heap + places_, beats);
      heap[places_ - 1] = found;
      std::push_heap(heap, heap + places_, beats);
    });
    for (int lane = 0; lane < lanes_; ++lane) {
      Ranked* const heap = best_.get() + lane * places_;
      std::sort_heap(heap, heap + places_, beats);
      for (int64_t place = 0; place < args_.columns; ++place) {
        const Ranked best = place < places_ ? heap[place] : Ranked::none();
        walk::store_ranked(args_, walkers_[lane], first_ + lane, place, best);
      }
    }
  }

  const RwrArgs& args_;
  const int64_t places_;
  std::unique_ptr<Row[]> rows_;
  std::unique_ptr<uint8_t[]> flags_;
  std::unique_ptr<Sums[]> sums_;
  std::unique_ptr<Ranked[]> best_;
  walk::Vectors<Row> vectors_;

  // The panel being solved.
  const Region<T>* region_ = nullptr;
  walk::Walker* walkers_ = nullptr;
  int64_t first_ = 0;
  int lanes_ = 0;
};

}  // namespace
}  // namespace stg::STG_ISA
