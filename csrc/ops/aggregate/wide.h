// The CPU kernels for many channels: a vector holds channels of one node in one batch row.
#pragma once

#include "ops/aggregate/rows.h"

namespace stg::STG_ISA::wide {

constexpr int kMaxVectors = 4;

// A run of channels that stays in registers: V vectors, the last of which may be partly used.
template <class A, int V>
struct Run {
  static constexpr int vectors = V;
  int64_t first;
  int last_lanes;

  template <class T>
  STG_INLINE Vec<A> read(const T* start, int v) const {
    return v < V - 1 ? load(start + v * kLanes<A>)
                     : load_partial(start + v * kLanes<A>, last_lanes);
  }
  template <class T>
  STG_INLINE void write(T* start, int v, Vec<A> value) const {
    if (v < V - 1)
      store(start + v * kLanes<A>, value);
    else
      store_partial(start + v * kLanes<A>, value, last_lanes);
  }
  // Neighbours are read in no order that the hardware could predict, so the coming batch rows are
  // fetched while these are worked on.
  template <class T>
  STG_INLINE void prefetch(const T* start) const {
    for (int c = 0; c < V * kLanes<A>; c += 64 / sizeof(T)) __builtin_prefetch(start + c, 0, 2);
  }
};

// Calls body(run, begin, end) on a few nodes at a time, whose rows stay in cache from run to run.
template <class A, class Body>
void for_each_block(int64_t begin, int64_t end, int64_t channels, const Body& body) {
  constexpr int lanes = kLanes<A>, widest = kMaxVectors * lanes;
  constexpr int64_t step = 64;
  for (; begin < end; begin += step) {
    const int64_t stop = std::min(begin + step, end);
    for (int64_t c = 0; c < channels; c += widest) {
      const int count = int(std::min<int64_t>(channels - c, widest)),
                last_lanes = (count - 1) % lanes + 1;
      switch (ceil_div(count, lanes)) {
        case 1: body(Run<A, 1>{c, last_lanes}, begin, stop); break;
        case 2: body(Run<A, 2>{c, last_lanes}, begin, stop); break;
        case 3: body(Run<A, 3>{c, last_lanes}, begin, stop); break;
        case 4: body(Run<A, 4>{c, last_lanes}, begin, stop); break;
      }
    }
  }
}

// Runs of few vectors take several batch rows at once, to share the cost of reading the edges.
constexpr int rows_per_run(int64_t vectors) { return vectors == 1 ? 4 : vectors == 2 ? 2 : 1; }

// The batch rows that a run takes from `first` on. Past `last`, it repeats that one.
template <int R>
struct Rows {
  int64_t index[R], ahead[R];

  Rows(int64_t first, int64_t last, int64_t batch) {
    for (int r = 0; r < R; ++r) {
      index[r] = std::min(first + r, last);
      ahead[r] = std::min(index[r] + last - first + 1, batch - 1);
    }
  }
};

// Calls body(run, rows, begin, end) on every part of the output. Parallel over batch rows and
// nodes.
template <class A, class Body>
void for_each_part(const AggregateArgs& args, const Context& context, const Csr& a, const Csr& b,
                   const Body& body) {
  const int64_t vectors = ceil_div(args.channels, kLanes<A>), height = rows_per_run(vectors);
  parallel_rows(
      context, a, b, ceil_div(args.batch, height), vectors * height * args.sides,
      [&](int64_t band, int64_t begin, int64_t end) {
        const int64_t first = band * height, last = std::min(first + height, args.batch) - 1;
        for_each_block<A>(begin, end, args.channels, [&](auto run, int64_t from, int64_t to) {
          constexpr int R = rows_per_run(decltype(run)::vectors);
          if constexpr (R > 1) {
            if (first < last) return body(run, Rows<R>(first, last, args.batch), from, to);
          }
          body(run, Rows<1>(first, first, args.batch), from, to);
        });
      });
}

// `chosen` if `choose`, else `other`, by arithmetic: a branch on a mask would be mispredicted.
template <class P>
STG_INLINE P* pick(bool choose, P* chosen, P* other) {
  const uintptr_t a = uintptr_t(chosen), b = uintptr_t(other);
  return reinterpret_cast<P*>(b ^ ((a ^ b) & -uintptr_t(choose)));
}

template <class T>
alignas(64) inline constexpr T kZeros[kMaxVectors * kLanes<Acc<T>>] = {};
template <class A>
inline constexpr A kZeroOrOne[2] = {0, 1};

template <class T, bool masked, class Run, int R>
STG_NOINLINE void forward_block(const AggregateArgs& args, int64_t side, Run run, Rows<R> rows,
                                int64_t begin, int64_t end) {
  using A = Acc<T>;
  const int64_t channels = args.channels, sides = args.sides, size = args.nodes * channels;
  const A* weight = static_cast<const A*>(args.weight);
  const Csr csr = args.senders(side);
  const bool normalize = args.normalize,
             keep_scale = run.first == 0 && (masked || rows.index[0] == 0);
  const T *x[R], *ahead[R];
  const bool* mask[R];
  T* y[R];
  A* scale[R];
  STG_EACH(r, R) {
    x[r] = static_cast<const T*>(args.x) + rows.index[r] * size + run.first;
    ahead[r] = static_cast<const T*>(args.x) + rows.ahead[r] * size + run.first;
    mask[r] = masked ? args.mask + rows.index[r] * args.nodes : nullptr;
    y[r] = static_cast<T*>(args.y) + rows.index[r] * size * sides + side * channels + run.first;
    scale[r] = static_cast<A*>(args.scale) + args.scale_row(rows.index[r]) + side;
  }
  for (int64_t i = begin; i < end; ++i) {
    STG_EACH(r, R) run.prefetch(ahead[r] + i * channels);
    Vec<A> sum[R][Run::vectors] = {};
    A divisor[R] = {}, s = 0;
    for_each_neighbour(csr, i, [&](int64_t j, int64_t edge) STG_INLINE_LAMBDA {
      const A w = weight[edge];
      if (!masked) divisor[0] += w;
      STG_EACH(r, R) {
        const T* row = x[r] + j * channels;
        if constexpr (masked) {
          row = pick(mask[r][j], row, kZeros<T>);
          divisor[r] += w * kZeroOrOne<A>[mask[r][j]];
        }
        STG_EACH(v, Run::vectors) sum[r][v] += w * run.read(row, v);
      }
    });
    STG_EACH(r, R) {
      if (masked || r == 0) {
        s = scale_for(divisor[r], normalize);
        if (keep_scale) scale[r][i * sides] = s;
      }
      STG_EACH(v, Run::vectors) run.write(y[r] + i * sides * channels, v, sum[r][v] * s);
    }
  }
}

template <class T>
void forward(const AggregateArgs& args, const Context& context) {
  for_each_part<Acc<T>>(args, context, args.senders(0), args.senders(args.sides - 1),
                        [&](auto... part) {
                          for (int64_t side = 0; side < args.sides; ++side) {
                            args.mask ? forward_block<T, true>(args, side, part...)
                                      : forward_block<T, false>(args, side, part...);
                          }
                        });
}

template <class T, class Run, int R>
STG_NOINLINE void grad_x_block(const AggregateBackwardArgs& args, Run run, Rows<R> rows,
                               int64_t begin, int64_t end) {
  using A = Acc<T>;
  using Bits = decltype(Vec<A>{} < Vec<A>{});
  const int64_t channels = args.channels, sides = args.sides, size = args.nodes * channels;
  const A* weight = static_cast<const A*>(args.weight);
  const Csr lists[2] = {args.receivers(0), args.receivers(sides - 1)};
  const T *grad_y[R], *ahead[R];
  const A* scale[R];
  STG_EACH(r, R) {
    grad_y[r] = static_cast<const T*>(args.grad_y) + rows.index[r] * size * sides + run.first;
    ahead[r] = static_cast<const T*>(args.grad_y) + rows.ahead[r] * size * sides + run.first;
    scale[r] = static_cast<const A*>(args.scale) + args.scale_row(rows.index[r]);
  }
  for (int64_t j = begin; j < end; ++j) {
    Vec<A> sum[R][Run::vectors] = {};
    for (int64_t side = 0; side < sides; ++side) {
      STG_EACH(r, R) run.prefetch(ahead[r] + (j * sides + side) * channels);
      const Csr csr = lists[side];
      for_each_neighbour(csr, j, [&](int64_t i, int64_t edge) STG_INLINE_LAMBDA {
        const int64_t slot = i * sides + side;
        STG_EACH(r, R) {
          const Vec<A> w = splat(weight[edge]) * scale[r][slot];
          STG_EACH(v, Run::vectors) sum[r][v] += w * run.read(grad_y[r] + slot * channels, v);
        }
      });
    }
    STG_EACH(r, R) {
      const int64_t cell = rows.index[r] * args.nodes + j;
      const Bits keep = Bits{} - int(!args.mask || args.mask[cell]);
      T* target = static_cast<T*>(args.grad_x) + cell * channels + run.first;
      STG_EACH(v, Run::vectors) run.write(target, v, Vec<A>(Bits(sum[r][v]) & keep));
    }
  }
}

template <class T>
void grad_x(const AggregateBackwardArgs& args, const Context& context) {
  for_each_part<Acc<T>>(args, context, args.receivers(0), args.receivers(args.sides - 1),
                        [&](auto... part) { grad_x_block<T>(args, part...); });
}

template <class T, class Run>
STG_NOINLINE void grad_weight_block(const AggregateBackwardArgs args, int64_t side, int64_t b,
                                    Run run, int64_t begin, int64_t end, Acc<T>* total) {
  using A = Acc<T>;
  const int64_t channels = args.channels, size = args.nodes * channels;
  const T* x = static_cast<const T*>(args.x) + b * size + run.first;
  const T* next = b + 1 < args.batch ? x + size : x;
  const bool* mask = args.mask ? args.mask + b * args.nodes : nullptr;
  const A* scale = static_cast<const A*>(args.scale) + args.scale_row(b);
  const Csr csr = args.senders(side);

  for (int64_t i = begin; i < end; ++i) {
    run.prefetch(next + i * channels);
    const int64_t slot = i * args.sides + side,
                  at = b * size * args.sides + slot * channels + run.first;
    const A s = scale[slot];
    Vec<A> grad[Run::vectors], mean[Run::vectors] = {};
    STG_EACH(v, Run::vectors) {
      grad[v] = run.read(static_cast<const T*>(args.grad_y) + at, v);
      if (args.normalize) mean[v] = run.read(static_cast<const T*>(args.y) + at, v);
    }
    for_each_neighbour(csr, i, [&](int64_t j, int64_t edge) STG_INLINE_LAMBDA {
      const bool present = !mask || mask[j];
      const T* row = pick(present, x + j * channels, kZeros<T>);
      Vec<A> dot{};
      STG_EACH(v, Run::vectors) dot += grad[v] * (run.read(row, v) - mean[v]);
      total[edge] += s * kZeroOrOne<A>[present] * reduce_sum(dot);
    });
  }
}

template <class T>
void grad_weight(const AggregateBackwardArgs& args, const Context& context) {
  using A = Acc<T>;
  const int64_t vectors = ceil_div(args.channels, kLanes<A>) * ceil_div(args.batch, args.groups);
  for (int64_t side = 0; side < args.sides; ++side) {
    parallel_rows(context, args.senders(side), args.senders(side), args.groups, vectors,
                  [&](int64_t group, int64_t begin, int64_t end) {
                    A* total = static_cast<A*>(args.grad_weight) + group * args.capacity;
                    for (int64_t b = args.batch * group / args.groups;
                         b < args.batch * (group + 1) / args.groups; ++b) {
                      for_each_block<A>(begin, end, args.channels,
                                        [&](auto run, int64_t from, int64_t to) {
                                          grad_weight_block<T>(args, side, b, run, from, to, total);
                                        });
                    }
                  });
  }
}

}  // namespace stg::STG_ISA::wide
