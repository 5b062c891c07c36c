// What a sweep does to one row, on either device. A panel is a group of queries that iterate
// together, and a row holds one node's values for all of them.
#pragma once

#include "common/whole.h"
#include "ops/rwr/walk.h"

namespace stg::walk {

// A row as `count` values of V, which is T or a SIMD vector of T.
template <class T, class V, int count>
struct alignas(alignof(V) < 16 && count * sizeof(V) % 16 == 0 ? 16 : alignof(V)) Lanes {
  using Scalar = T;
  static constexpr int kWidth = count * sizeof(V) / sizeof(T);
  V parts[count];

  STG_HD T& operator[](int lane) { return reinterpret_cast<T*>(parts)[lane]; }

  template <class Combine>
  STG_HD Lanes zip(const Lanes& other, Combine combine) const {
    Lanes result;
    for (int i = 0; i < count; ++i) result.parts[i] = combine(parts[i], other.parts[i]);
    return result;
  }
  STG_HD Lanes operator+(const Lanes& b) const {
    return zip(b, [](V x, V y) { return x + y; });
  }
  STG_HD Lanes operator-(const Lanes& b) const {
    return zip(b, [](V x, V y) { return x - y; });
  }
  STG_HD Lanes operator*(const Lanes& b) const {
    return zip(b, [](V x, V y) { return x * y; });
  }
  STG_HD Lanes operator*(T b) const {
    return zip(*this, [b](V x, V) { return x * b; });
  }
  STG_HD Lanes max(const Lanes& b) const {
    return zip(b, [](V x, V y) { return x > y ? x : y; });
  }
  STG_HD Lanes abs() const { return max(*this * T(-1)); }
};

// Kahan's sum.
template <class Row>
struct CarefulSum {
  Row sum{}, excess{};

  STG_HD void add(const Row& value) {
    const Row term = value - excess, next = sum + term;
    excess = (next - sum) - term;
    sum = next;
  }
};

// A row with more edges than this, such as a star's hub, is summed with compensation.
constexpr int kLongRow = 32;

// An edge as a sweep reads it.
template <class T>
struct alignas(2 * sizeof(T)) Entry {
  int32_t row;
  T coefficient;  // (1 - restart) times the edge's transition probability
};

// Of the edge between a row's `node` and `other`. The adjoint's rows are the edges' sources.
template <class T>
STG_HD T coefficient(const RwrArgs& args, int32_t node, int32_t other, int32_t edge) {
  const double weight = at<T>(args.weight, edge);
  const double degree = args.degree[args.gradient ? node : other];
  return degree > 0 ? T((1 - args.restart) * weight / degree) : T(0);
}

enum SweepKind : int {
  kPlain = 0,
  kChecked = 1,      // also measures the change that a plain sweep makes
  kAccelerated = 2,  // by momentum
  kCheckedAndAccelerated = 3,
  kLast = 4,  // gives x instead of z
};

// The sweep that a panel is about to make, and how many it has left.
struct Step {
  double momentum;
  double trial_momentum;  // on a directed graph, or 0; see momentum.h
  int trial_end;          // the first sweep after that momentum, which is checked
  Schedule schedule;
  int number;  // from 1

  STG_HD bool is_last() const { return number == schedule.steps; }
  STG_HD bool is_over() const { return number > schedule.steps; }

  STG_HD SweepKind kind() const {
    if (is_last()) return kLast;
    if (schedule.chebyshev) return number == 1 ? kPlain : kAccelerated;
    if (trial_momentum > 0) return number % 4 == 0 ? kCheckedAndAccelerated : kAccelerated;
    if (number == trial_end) return kChecked;
    // Checking costs a quarter of a sweep, so late in a slow walk it is done less often.
    return number % (number < 4 ? 1 : number < 24 ? 2 : 4) == 0 ? kChecked : kPlain;
  }

  STG_HD void start(const Schedule& plan) {
    schedule = plan;
    number = 1;
    momentum = 1;
    trial_momentum = trial_end = 0;
  }

  STG_HD void advance(const RwrArgs& args, bool converged) {
    if (converged && kind() == kChecked) schedule.steps = number + 1;
    ++number;
    const double c = 1 - args.restart;
    momentum = kind() == kAccelerated ? 1 / (1 - c * c * momentum / (number == 2 ? 2 : 4)) : 1;
    if (trial_momentum > 0) momentum = trial_momentum;
  }
};

// Which of a row's `seed` and `onward` hold anything. Most rows need neither to be read.
enum RowFlag : uint8_t { kSeeded = 1, kLeaky = 2 };

// A panel's vectors, each [rows].
template <class Row>
struct Vectors {
  Row* state[2];  // sweep n writes state[n % 2], over the state of two sweeps before
  Row* seed;      // e, or the adjoint's source
  Row* onward;    // z / x
  uint8_t* flags;

  STG_HD Row* after(int sweep) const { return sweep % 2 ? state[1] : state[0]; }

  // Completes a row whose `seed` and `flags` are set, and whose `onward` holds its relations.
  STG_HD void start_row(const RwrArgs& args, int64_t row, double degree) const {
    if (degree == 0) {
      flags[row] |= kLeaky;
      onward[row] = Row{};
    } else if (flags[row] & kLeaky) {
      Row share = onward[row];
      for (int lane = 0; lane < Row::kWidth; ++lane) share[lane] = degree / (degree + share[lane]);
      onward[row] = share;
    }
    // An attached query starts on itself, and what starts on a dead end is already `returned`.
    state[0][row] = args.gradient || flags[row] == kSeeded ? seed[row] : Row{};
    state[1][row] = Row{};
  }
};

// One thread's part of a sweep. It copies what it needs, so that it all stays in registers.
template <class Row>
struct Sweep {
  using T = typename Row::Scalar;
  const Row *current, *seed, *onward;
  Row* next;
  const uint8_t* flags;
  Row gain;
  T momentum;
  SweepKind kind;

  Row change{};
  CarefulSum<Row> mass;  // what returns to the query; in the last sweep, everything

  STG_HD Sweep(const Vectors<Row>& vectors, const Step& step, const Row& gain)
      : current(vectors.after(step.number - 1)),
        seed(vectors.seed),
        onward(vectors.onward),
        next(vectors.after(step.number)),
        flags(vectors.flags),
        gain(gain),
        momentum(T(step.momentum)),
        kind(step.kind()) {}

  STG_HD Row term(const Entry<T>& entry) const {
    return read_whole(current + entry.row) * entry.coefficient;
  }

  // Both take the sum of the row's terms.
  STG_HD void forward(int64_t row, Row x) {
    if (flags[row] & kSeeded) x = x + gain * read_whole(seed + row);
    if (kind == kLast) {
      x = x.max(Row{});  // Chebyshev steps can overshoot, by less than tol
      mass.add(x);
    } else if (flags[row] & kLeaky) {
      const Row z = x * read_whole(onward + row);
      mass.add(x - z);
      x = z;
    }
    if (kind & kChecked) change = change + (x - read_whole(current + row)).abs();
    store(row, x);
  }

  STG_HD void adjoint(int64_t row, Row x) {
    if (flags[row] & kLeaky) x = x * read_whole(onward + row);
    store(row, x + read_whole(seed + row));
  }

  STG_HD void store(int64_t row, Row x) {
    if (kind & kAccelerated) {
      // In one step: GCC would copy a named row through the stack in halves, and stall on it.
      const T factor = momentum;
      x = x.zip(read_whole(next + row),
                [factor](auto now, auto before) { return before + (now - before) * factor; });
    }
    next[row] = x;
  }
};

}  // namespace stg::walk
