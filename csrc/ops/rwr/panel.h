// A panel is a group of queries that iterate together on the CPU, one in each SIMD lane.
#pragma once

#include <functional>

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "ops/rwr/region.h"

namespace stg::STG_ISA {
namespace {

// One node's values for all queries of a panel: `count` vectors, or a scalar when V is T.
template <class T, class V, int count>
struct Lanes {
  using Scalar = T;
  static constexpr int kWidth = count * sizeof(V) / sizeof(T);
  V parts[count];

  STG_INLINE T& operator[](int lane) { return reinterpret_cast<T*>(parts)[lane]; }

  template <class F>
  STG_INLINE Lanes zip(const Lanes& other, F combine) const {
    Lanes result;
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) result.parts[i] = combine(parts[i], other.parts[i]);
    return result;
  }
  STG_INLINE Lanes operator+(const Lanes& b) const { return zip(b, std::plus<V>()); }
  STG_INLINE Lanes operator-(const Lanes& b) const { return zip(b, std::minus<V>()); }
  STG_INLINE Lanes operator*(const Lanes& b) const { return zip(b, std::multiplies<V>()); }
  STG_INLINE Lanes operator*(T b) const { return zip(*this, [b](V a, V) { return a * b; }); }
  STG_INLINE Lanes max(const Lanes& b) const { return zip(b, [](V x, V y) { return x > y ? x : y; }); }
};

template <class Row>
class Panel {
  using T = typename Row::Scalar;
  static constexpr int kWidth = Row::kWidth;
  // Sums over rows go block by block, so they do not depend on how threads share the blocks.
  static constexpr int32_t kBlock = 256;
  enum Flag : uint8_t { kSeeded = 1, kLeaky = 2 };  // the row's seed_, or its onward_, is in use

  struct Step {
    Row gain;
    T momentum;
    bool measure, last;
  };
  struct Sums {
    Row change;
    Row mass;  // what returns to the query; in the last sweep, everything
  };

 public:
  explicit Panel(const RwrArgs& args)
      : args_(args),
        current_(buffer<Row>(args.nodes)),
        next_(buffer<Row>(args.nodes)),
        seed_(buffer<Row>(args.nodes)),
        onward_(buffer<Row>(args.nodes)),
        flags_(buffer<uint8_t>(args.nodes)),
        sums_(buffer<Sums>(ceil_div(args.nodes, kBlock))),
        best_(buffer<walk::Ranked<T>>(args.index ? kWidth * std::min(args.columns, args.nodes) : 0)) {}

  // Solves the queries from `first` on, as many as fit, and writes their rows of the output.
  void solve(const Region<T>& region, walk::Walker* walkers, int64_t first, walk::Schedule schedule,
             const Context& context) {
    region_ = &region;
    walkers_ = walkers + first;
    first_ = first;
    lanes_ = std::min<int64_t>(kWidth, args_.queries - first);
    load();
    iterate(schedule, context);
    if (args_.gradient) store_gradients();
    else if (args_.index) store_best();
    else store_rows();
  }

 private:
  Row& use(Flag flag, int32_t row) {
    Row& values = (flag == kSeeded ? seed_ : onward_)[row];
    if (!(flags_[row] & flag)) values = Row{};
    flags_[row] |= flag;
    return values;
  }

  // Calls body(lane, m) for m < count, in an order that suits both sides of a transposition.
  template <class Body>
  void for_tiles(int64_t count, Body body) const {
    for (int64_t tile = 0; tile < count; tile += 32) {
      for (int lane = 0; lane < lanes_; ++lane) {
        for (int64_t m = tile; m < std::min(tile + 32, count); ++m) body(lane, m);
      }
    }
  }

  void load() {
    const Region<T>& region = *region_;
    std::fill_n(flags_.get(), region.size, 0);
    double scale[kWidth] = {};
    for (int lane = 0; lane < lanes_; ++lane) scale[lane] = 1 / walkers_[lane].total;
    for_tiles(args_.gradient && !args_.attached ? 0 : args_.width, [&](int lane, int64_t m) {
      const walk::Seed<T> seed(args_, first_ + lane, m);
      if (seed.weight == 0 || !walkers_[lane].valid) return;
      const int32_t row = region.row_of[seed.node];
      if (!args_.gradient) use(kSeeded, row)[lane] += T(seed.weight * scale[lane]);
      if (args_.attached) use(kLeaky, row)[lane] += seed.weight;
    });
    if (args_.gradient) {
      for (int32_t row = 0; row < region.size; ++row) use(kSeeded, row);
      for_tiles(args_.nodes, [&](int lane, int64_t node) {
        seed_[region.row_of[node]][lane] = walk::adjoint_source<T>(args_, walkers_[lane], first_ + lane, node);
      });
    }
    for (int32_t row = 0; row < region.size; ++row) {
      const double degree = args_.degree[region.node_of[row]];
      if (degree == 0 || flags_[row] & kLeaky) {
        Row& onward = use(kLeaky, row);
        for (int lane = 0; lane < kWidth; ++lane) onward[lane] = walk::onward_share(degree, onward[lane]);
      }
      const bool starts_here = args_.gradient || (flags_[row] == kSeeded && !args_.attached);
      current_[row] = starts_here ? seed_[row] : Row{};
      next_[row] = Row{};
    }
  }

  void iterate(walk::Schedule schedule, const Context& context) {
    double momentum = 1;
    for (int number = 1;; ++number) {
      Step step{};
      step.last = number == schedule.steps;
      if (schedule.chebyshev) momentum = walk::next_momentum(args_, number, momentum);
      step.momentum = step.last ? 1 : momentum;
      step.measure = !schedule.chebyshev && walk::is_checked(number);
      if (args_.gradient) {
        sweep(step, region_->size, context);
        if (step.last) return;
        continue;
      }
      for (int lane = 0; lane < lanes_; ++lane) step.gain[lane] = walkers_[lane].gain(args_);

      double change[kWidth] = {}, mass[kWidth] = {};
      const int32_t blocks = sweep(step, region_->rows_within(number), context);
      for (int32_t block = 0; block < blocks; ++block) {
        for (int lane = 0; lane < kWidth; ++lane) {
          change[lane] += sums_[block].change[lane];
          mass[lane] += sums_[block].mass[lane];
        }
      }
      if (step.last) {
        for (int lane = 0; lane < lanes_; ++lane) scale_[lane] = walkers_[lane].finish(args_, mass[lane]);
        return;
      }
      bool converged = step.measure;
      for (int lane = 0; lane < lanes_; ++lane) {
        converged &= walkers_[lane].advance(args_, momentum, change[lane], mass[lane]);
      }
      if (converged) schedule.steps = number + 1;
    }
  }

  // Returns the number of blocks swept.
  int32_t sweep(const Step& step, int32_t rows, const Context& context) {
    const int32_t blocks = ceil_div(rows, kBlock);
    const int64_t work = (int64_t(region_->start[rows]) + rows) * sizeof(Row) / kVectorBytes + rows;
    parallel_for(context, blocks, work < 50000 ? blocks : 1, [&](int64_t begin, int64_t end, int) {
      for (int64_t block = begin; block < end; ++block) {
        const int32_t first = block * kBlock, last = std::min(first + kBlock, rows);
        if (args_.gradient) sweep_adjoint(step, first, last);
        else sums_[block] = sweep_forward(step, first, last);
      }
    });
    std::swap(current_, next_);
    return blocks;
  }

  // A Chebyshev step needs the state of two steps ago, which is what it overwrites in next_.
  __attribute__((noinline)) Sums sweep_forward(const Step step, int32_t begin, int32_t end) const {
    const Gather gather(*region_, current_.get());
    Row* const next = next_.get();
    const uint8_t* const flags = flags_.get();
    Row change{};
    walk::CarefulSum<Row> mass;
    for (int32_t row = begin; row < end; ++row) {
      Row x = gather(row);
      if (flags[row] & kSeeded) x = x + step.gain * seed_[row];
      if (step.last) {
        x = x.max(Row{});  // Chebyshev steps can overshoot, by less than tol
        mass.add(x);
      } else if (flags[row] & kLeaky) {
        const Row onward = x * onward_[row];
        mass.add(x - onward);
        x = onward;
      }
      if (step.momentum != 1) x = next[row] + (x - next[row]) * step.momentum;
      if (step.measure) change = change + (x - gather.values[row]).max(gather.values[row] - x);
      next[row] = x;
    }
    return {change, mass.sum};
  }

  __attribute__((noinline)) void sweep_adjoint(const Step step, int32_t begin, int32_t end) const {
    const Gather gather(*region_, current_.get());
    Row* const next = next_.get();
    for (int32_t row = begin; row < end; ++row) {
      Row x = gather(row);
      if (flags_[row] & kLeaky) x = x * onward_[row];
      x = x + seed_[row];
      next[row] = step.momentum != 1 ? next[row] + (x - next[row]) * step.momentum : x;
    }
  }

  // The weighted sum of a row's neighbours.
  struct Gather {
    const int32_t* start;
    const typename Region<T>::Entry* entries;
    const Row* values;

    Gather(const Region<T>& region, const Row* values)
        : start(region.start.get()), entries(region.entries.get()), values(values) {}

    STG_INLINE Row operator()(int32_t row) const {
      const int64_t begin = start[row], end = start[row + 1];
      if (__builtin_expect(end - begin <= walk::kLongRow, true)) return piece(begin, end);
      walk::CarefulSum<Row> total;
      for (int64_t k = begin; k < end; k += walk::kPiece) total.add(piece(k, std::min(k + walk::kPiece, end)));
      return total.sum;
    }

    STG_INLINE Row piece(int64_t begin, int64_t end) const {
      Row sum{};
      for (int64_t k = begin; k < end; ++k) sum = sum + values[entries[k].row] * entries[k].coefficient;
      return sum;
    }
  };

  void store_rows() {
    const Region<T>& region = *region_;
    T* const score = static_cast<T*>(args_.score) + first_ * args_.columns;
    for_tiles(args_.nodes, [&](int lane, int64_t node) {
      const int32_t row = region.row_of[node];
      score[lane * args_.columns + node] = (row < 0 ? 0 : current_[row][lane]) * scale_[lane];
    });
    if (args_.columns == args_.nodes) return;
    for (int lane = 0; lane < lanes_; ++lane) score[lane * args_.columns + args_.nodes] = walkers_[lane].hub;
  }

  void store_gradients() {
    for_tiles(args_.nodes, [&](int lane, int64_t node) {
      const T adjoint = current_[region_->row_of[node]][lane];
      walk::store_gradients(args_, walkers_[lane], first_ + lane, node, adjoint);
    });
  }

  // Each lane keeps a heap with the worst of its best on top, which starts full of empty places.
  void store_best() {
    using Ranked = walk::Ranked<T>;
    const auto beats = [](const Ranked& a, const Ranked& b) { return a.beats(b); };
    const int64_t k = std::min(args_.columns, args_.nodes);
    std::fill_n(best_.get(), lanes_ * k, Ranked{0, -1});
    for_tiles(k > 0 ? region_->size : 0, [&](int lane, int64_t row) {
      Ranked* const heap = &best_[lane * k];
      const Ranked found{current_[row][lane] * scale_[lane], region_->node_of[row]};
      if (!found.beats(heap[0]) || !walk::is_eligible<T>(args_, first_ + lane, found.node)) return;
      std::pop_heap(heap, heap + k, beats);
      heap[k - 1] = found;
      std::push_heap(heap, heap + k, beats);
    });
    for (int lane = 0; lane < lanes_; ++lane) {
      Ranked* const heap = &best_[lane * k];
      std::sort_heap(heap, heap + k, beats);
      for (int64_t place = 0; place < args_.columns; ++place) {
        walk::store_ranked(args_, first_ + lane, place, place < k ? heap[place] : Ranked{0, -1},
                           walkers_[lane].valid);
      }
    }
  }

  const RwrArgs& args_;
  std::unique_ptr<Row[]> current_, next_, seed_, onward_;
  std::unique_ptr<uint8_t[]> flags_;
  std::unique_ptr<Sums[]> sums_;
  std::unique_ptr<walk::Ranked<T>[]> best_;
  const Region<T>* region_ = nullptr;
  walk::Walker* walkers_ = nullptr;
  int64_t first_ = 0;
  int lanes_ = 0;
  T scale_[kWidth];
};

}  // namespace
}  // namespace stg::STG_ISA
