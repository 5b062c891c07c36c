// What a sweep does to one row, on either device. A panel is a group of queries that iterate
// together, and a row holds one node's values for all of them.
#pragma once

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
  STG_HD Lanes operator+(const Lanes& b) const { return zip(b, [](V x, V y) { return x + y; }); }
  STG_HD Lanes operator-(const Lanes& b) const { return zip(b, [](V x, V y) { return x - y; }); }
  STG_HD Lanes operator*(const Lanes& b) const { return zip(b, [](V x, V y) { return x * y; }); }
  STG_HD Lanes operator*(T b) const { return zip(*this, [b](V x, V) { return x * b; }); }
  STG_HD Lanes max(const Lanes& b) const { return zip(b, [](V x, V y) { return x > y ? x : y; }); }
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

template <class Row>
STG_HD Row sum_entries(const Entry<typename Row::Scalar>* entries, int64_t begin, int64_t end,
                       const Row* values) {
  Row sum{};
  for (int64_t k = begin; k < end; ++k) sum = sum + values[entries[k].row] * entries[k].coefficient;
  return sum;
}

// The sweep that a panel is about to make, and how many it has left.
template <class Row>
struct Step {
  Row gain;
  double momentum;
  Schedule schedule;
  int number;  // from 1

  STG_HD bool is_last() const { return number == schedule.steps; }
  STG_HD bool is_over() const { return number > schedule.steps; }

  // Whether the sweep measures its change. Late in a slow walk, not every one needs to.
  STG_HD bool is_checked() const { return !schedule.chebyshev && (number < 24 || number % 3 == 0); }

  STG_HD void start(const Schedule& plan) {
    schedule = plan;
    number = 1;
    momentum = 1;
  }

  STG_HD void advance(const RwrArgs& args, bool converged) {
    if (converged && is_checked() && !is_last()) schedule.steps = number + 1;
    ++number;
    const double c = 1 - args.restart;
    const bool plain = !schedule.chebyshev || is_last();
    momentum = plain ? 1 : 1 / (1 - c * c * momentum / (number == 2 ? 2 : 4));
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
  bool last, checked, accelerated;

  Row change{};
  CarefulSum<Row> mass;  // what returns to the query; in the last sweep, everything

  STG_HD Sweep(const Vectors<Row>& vectors, const Step<Row>& step)
      : current(vectors.after(step.number - 1)),
        seed(vectors.seed),
        onward(vectors.onward),
        next(vectors.after(step.number)),
        flags(vectors.flags),
        gain(step.gain),
        momentum(T(step.momentum)),
        last(step.is_last()),
        checked(step.is_checked()),
        accelerated(step.momentum != 1) {}

  // Both take the weighted sum of the row's neighbours.
  STG_HD void forward(int64_t row, Row x) {
    if (flags[row] & kSeeded) x = x + gain * seed[row];
    if (last) {
      x = x.max(Row{});  // Chebyshev steps can overshoot, by less than tol
      mass.add(x);
    } else if (flags[row] & kLeaky) {
      const Row z = x * onward[row];
      mass.add(x - z);
      x = z;
    }
    if (checked) change = change + (x - current[row]).max(current[row] - x);
    store(row, x);
  }

  STG_HD void adjoint(int64_t row, Row x) {
    if (flags[row] & kLeaky) x = x * onward[row];
    store(row, x + seed[row]);
  }

  STG_HD void store(int64_t row, Row x) {
    if (accelerated) x = next[row] + (x - next[row]) * momentum;
    next[row] = x;
  }
};

}  // namespace stg::walk
