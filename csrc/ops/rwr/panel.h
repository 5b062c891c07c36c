// Solves one panel on the CPU, with a query in each SIMD lane.
#pragma once

#include "cpu/pages.h"
#include "cpu/parallel.h"
#include "ops/rwr/momentum.h"
#include "ops/rwr/rows.h"

namespace stg::STG_ISA {
namespace {

template <class T>
class Panel {
  using Ranked = walk::Ranked<T>;
  // Sums over rows go block by block, so they do not depend on how threads share the blocks.
  static constexpr int32_t kBlock = 256;

 public:
  // Without `factors`, it iterates.
  Panel(const RwrArgs& args, const RowLoops<T>& loops, const BandFactors<T>* factors)
      : args_(args),
        factors_(factors),
        loops_(loops),
        width_(loops.width),
        places_(args.index ? std::min(args.columns, args.nodes) : 0),
        values_(buffer<T>(4 * args.nodes * width_)),
        sums_(buffer<T>(ceil_div(args.nodes, kBlock) * 2 * width_)),
        flags_(buffer<uint8_t>(args.nodes)),
        best_(buffer<Ranked>(width_ * places_)) {
    if (width_ > 1) prefer_huge_pages(values_.get(), 2 * args.nodes * width_ * sizeof(T));
    const auto part = [&](int which) { return values_.get() + which * args.nodes * width_; };
    vectors_ = {{part(0), part(1)}, part(2), part(3), flags_.get()};
  }

  // Solves the queries from `first` on, as many as fit, and writes their part of the output.
  void solve(const Region<T>& region, walk::Walker* walkers, int64_t first,
             const walk::Schedule& schedule, const Context& context) {
    region_ = &region;
    walkers_ = walkers + first;
    first_ = first;
    lanes_ = std::min(width_, args_.queries - first);
    load();
    const T* const result = factors_ ? substitute() : iterate(schedule, context);
    if (args_.gradient)
      store_gradients(result);
    else if (args_.index)
      store_best(result);
    else
      store_scores(result);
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

  // A row of `seed` or of `onward`, cleared when it is first used.
  STG_INLINE T* touch(walk::RowFlag flag, int32_t row) {
    T* const values = (flag == walk::kSeeded ? vectors_.seed : vectors_.onward) + row * width_;
    if (!(flags_[row] & flag)) {
      std::fill_n(values, width_, 0);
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
    if (!factors_) loops_.start(args_, region, vectors_);
  }

  // Scaling the rows to sum to 1 returns the mass of dead ends to the seeds.
  const T* substitute() {
    for (int32_t row = 0; row < region_->size; ++row) touch(walk::kSeeded, row);
    loops_.solve(*factors_, vectors_.seed, sums_.get());
    for (int lane = 0; lane < lanes_; ++lane) walkers_[lane].finish(args_, sums_[lane]);
    return vectors_.seed;
  }

  // Calls body(block, first row, last row). Threads get equal work, and the same blocks at each
  // sweep, whose edges and rows therefore stay in their own caches.
  template <class Body>
  void share_blocks(const Context& context, int64_t rows, const Body& body) const {
    constexpr int64_t kRowCost = 4, kLeastShare = 20000;  // in edges
    const auto work_before = [&](int64_t row) { return region_->start[row] + kRowCost * row; };
    const int64_t grain = kLeastShare / ceil_div(width_, kLanes<T>);
    const int64_t work = work_before(rows);
    const Context team{int(std::clamp<int64_t>(work / grain, 1, context.threads)), nullptr};
    parallel_shares(team, work, 1, [&](int64_t begin, int64_t end, int) {
      for (int64_t first = 0; first < rows && work_before(first) < end; first += kBlock) {
        if (work_before(first) >= begin)
          body(first / kBlock, first, std::min(first + kBlock, rows));
      }
    });
  }

  const T* iterate(const walk::Schedule& schedule, const Context& context) {
    const auto sweep = args_.gradient ? loops_.adjoint : loops_.forward;
    alignas(kVectorBytes) T gain[RowLoops<T>::kMaxWidth] = {};
    walk::Step step;
    walk::MomentumTrial trial(args_, region_->closed);
    for (step.start(schedule); !step.is_over();) {
      for (int lane = 0; lane < lanes_; ++lane) gain[lane] = walkers_[lane].gain(args_);
      const int64_t rows = region_->rows_within(step.number), blocks = ceil_div(rows, kBlock);
      share_blocks(context, rows, [&](int64_t block, int64_t first, int64_t last) {
        sweep(*region_, vectors_, step, gain, first, last, &sums_[2 * block * width_]);
      });
      const double excess = args_.gradient ? HUGE_VAL : end_sweep(step, blocks);
      const walk::SweepKind kind = step.kind();
      if (!args_.gradient && kind & walk::kChecked) trial.observe(step, excess);
      step.advance(args_, kind == walk::kChecked && excess <= 1);
    }
    return vectors_.after(step.schedule.steps);
  }

  // The largest of the queries' excesses; see Walker::end_sweep.
  double end_sweep(const walk::Step& step, int64_t blocks) {
    double sums[2 * RowLoops<T>::kMaxWidth];
    std::fill_n(sums, 2 * width_, 0);
    for (int64_t block = 0; block < blocks; ++block) {
      for (int64_t i = 0; i < 2 * width_; ++i) sums[i] += sums_[2 * block * width_ + i];
    }
    const double *change = sums, *mass = sums + width_;
    double excess = 0;
    for (int lane = 0; lane < lanes_; ++lane) {
      if (step.is_last()) {
        walkers_[lane].finish(args_, mass[lane]);
      } else {
        const double own = walkers_[lane].end_sweep(args_, step.momentum, change[lane], mass[lane]);
        excess = std::max(excess, own == own ? own : HUGE_VAL);
      }
    }
    return excess;
  }

  void store_scores(const T* result) const {
    T* const score = static_cast<T*>(args_.score) + first_ * args_.columns;
    for_tiles(args_.nodes, [&](int lane, int64_t node) {
      const int32_t row = region_->row_of[node];
      score[lane * args_.columns + node] =
          (row < 0 ? 0 : result[row * width_ + lane]) * T(walkers_[lane].scale);
    });
    for (int lane = 0; args_.attached && lane < lanes_; ++lane) {
      score[lane * args_.columns + args_.nodes] = walkers_[lane].hub;
    }
  }

  void store_gradients(const T* result) const {
    for_tiles(args_.nodes, [&](int lane, int64_t node) {
      const T adjoint = result[region_->row_of[node] * width_ + lane];
      walk::store_gradients(args_, walkers_[lane], first_ + lane, node, adjoint);
    });
  }

  // Each lane keeps a heap with the worst of its best on top, which starts full of empty places.
  void store_best(const T* result) const {
    const auto beats = [](const Ranked& a, const Ranked& b) { return a.beats(b); };
    std::fill_n(best_.get(), lanes_ * places_, Ranked::none());
    for_tiles(places_ > 0 ? region_->size : 0, [&](int lane, int64_t row) {
      Ranked* const heap = best_.get() + lane * places_;
      const Ranked found{result[row * width_ + lane] * T(walkers_[lane].scale),
                         region_->node_of[row]};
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
  const BandFactors<T>* factors_;
  const RowLoops<T> loops_;
  const int64_t width_, places_;
  Buffer<T> values_, sums_;
  Buffer<uint8_t> flags_;
  Buffer<Ranked> best_;
  walk::Vectors<T> vectors_;  // each [rows, width_]

  // The panel being solved.
  const Region<T>* region_ = nullptr;
  walk::Walker* walkers_ = nullptr;
  int64_t first_ = 0;
  int lanes_ = 0;
};

}  // namespace
}  // namespace stg::STG_ISA
