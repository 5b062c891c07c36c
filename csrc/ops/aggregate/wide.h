// The CPU kernels for many channels: a vector holds channels of one node in one batch row.
#pragma once

#include "ops/aggregate/rows.h"

namespace stg::STG_ISA::wide {

// A run of channels that stays in registers: V whole vectors or, with V = 0, part of one.
template <class A, int V>
struct Run {
  static constexpr int vectors = V ? V : 1;
  int64_t first;
  int count;  // with V = 0

  template <class T>
  STG_INLINE Vec<A> read(const T* start, int v) const {
    return V ? load(start + v * kLanes<A>) : load_partial(start, count);
  }
  template <class T>
  STG_INLINE void write(T* start, int v, Vec<A> value) const {
    V ? store(start + v * kLanes<A>, value) : store_partial(start, value, count);
  }
};

template <class A, class Body>
STG_INLINE void for_each_run(int64_t channels, const Body& body) {
  constexpr int lanes = kLanes<A>;
  int64_t c = 0;
  for (; c + 4 * lanes <= channels; c += 4 * lanes) body(Run<A, 4>{c, 0});
  if (c + 2 * lanes <= channels) body(Run<A, 2>{c, 0}), c += 2 * lanes;
  if (c + lanes <= channels) body(Run<A, 1>{c, 0}), c += lanes;
  if (c < channels) body(Run<A, 0>{c, int(channels - c)});
}

// Calls body(run, begin, end) on a few nodes at a time, whose rows stay in cache from run to run.
template <class A, class Body>
void for_each_block(int64_t begin, int64_t end, int64_t channels, const Body& body) {
  for (; begin < end; begin += 16) {
    for_each_run<A>(channels, [&](auto run) { body(run, begin, std::min(begin + 16, end)); });
  }
}

// Neighbours are read in no order that the hardware could predict, so each batch row is fetched
// while the one before it is worked on.
template <class T>
STG_INLINE void prefetch(const T* start, int vectors) {
  for (int v = 0; v < vectors * kLanes<Acc<T>>; v += 64 / sizeof(T)) __builtin_prefetch(start + v, 0, 2);
}

template <class T>
const T* next_batch_row(const T* row, int64_t b, const AggregateArgs& args, int64_t size) {
  return b + 1 < args.batch ? row + size : row;
}

// `chosen` if `choose`, else `other`, by arithmetic: a branch on a mask would be mispredicted.
template <class P>
STG_INLINE P* pick(bool choose, P* chosen, P* other) {
  const uintptr_t a = uintptr_t(chosen), b = uintptr_t(other);
  return reinterpret_cast<P*>(b ^ ((a ^ b) & -uintptr_t(choose)));
}

template <class T>
alignas(64) inline constexpr T kZeros[4 * kLanes<Acc<T>>] = {};

template <class T, bool masked, class R>
void forward_block(const AggregateArgs args, int64_t b, R run, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const int64_t channels = args.channels, size = args.nodes * channels;
  const T* x = static_cast<const T*>(args.x) + b * size + run.first;
  const T* next = next_batch_row(x, b, args, size);
  const bool* mask = masked ? args.mask + b * args.nodes : nullptr;
  const A* weight = static_cast<const A*>(args.weight);
  T* y = static_cast<T*>(args.y) + b * size * args.sides + run.first;
  A* scale = static_cast<A*>(args.scale) + args.scale_row(b);
  const bool keep_scale = run.first == 0 && (masked || b == 0);

  for (int64_t side = 0; side < args.sides; ++side) {
    const Csr csr = args.senders(side);
    for (int64_t i = begin; i < end; ++i) {
      if (side == 0) prefetch(next + i * channels, R::vectors);
      Vec<A> sum[R::vectors] = {};
      A divisor = 0;
      for_each_neighbour(csr, i, [&](int64_t j, int64_t edge) {
        const A w = weight[edge];
        const T* row = x + j * channels;
        if constexpr (masked) row = pick(mask[j], row, kZeros<T>);
        divisor += masked ? w * A(int(mask[j])) : w;
        for (int v = 0; v < R::vectors; ++v) sum[v] += w * run.read(row, v);
      });
      const A s = scale_for(divisor, args.normalize);
      const int64_t slot = i * args.sides + side;
      if (keep_scale) scale[slot] = s;
      for (int v = 0; v < R::vectors; ++v) run.write(y + slot * channels, v, sum[v] * s);
    }
  }
}

template <class T>
void forward(const AggregateArgs& args, const Context& context) {
  const int64_t vectors = ceil_div(args.channels, kLanes<Acc<T>>) * args.sides;
  dispatch_bool(args.mask, [&](auto masked) {
    parallel_rows(context, args.senders(0), args.senders(args.sides - 1), args.batch, vectors,
                  [&](int64_t b, int64_t begin, int64_t end) {
      for_each_block<Acc<T>>(begin, end, args.channels, [&](auto run, int64_t from, int64_t to) {
        forward_block<T, decltype(masked)::value>(args, b, run, from, to);
      });
    });
  });
}

template <class T, int sides, class R>
void grad_x_block(const AggregateBackwardArgs args, int64_t b, R run, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const int64_t channels = args.channels, size = args.nodes * channels;
  const T* grad_y = static_cast<const T*>(args.grad_y) + b * size * sides + run.first;
  const T* next = next_batch_row(grad_y, b, args, size * sides);
  const A* weight = static_cast<const A*>(args.weight);
  const A* scale = static_cast<const A*>(args.scale) + args.scale_row(b);
  T* grad_x = static_cast<T*>(args.grad_x) + b * size + run.first;
  const Csr rows[2] = {args.receivers(0), args.receivers(sides - 1)};

  for (int64_t j = begin; j < end; ++j) {
    Vec<A> sum[R::vectors] = {};
    const bool present = !args.mask || args.mask[b * args.nodes + j];
    for (int side = 0; side < sides; ++side) {
      prefetch(next + (j * sides + side) * channels, R::vectors);
      if (!present) continue;
      for_each_neighbour(rows[side], j, [&](int64_t i, int64_t edge) {
        const int64_t slot = i * sides + side;
        const A w = weight[edge] * scale[slot];
        for (int v = 0; v < R::vectors; ++v) sum[v] += w * run.read(grad_y + slot * channels, v);
      });
    }
    for (int v = 0; v < R::vectors; ++v) run.write(grad_x + j * channels, v, sum[v]);
  }
}

template <class T>
void grad_x(const AggregateBackwardArgs& args, const Context& context) {
  const int64_t vectors = ceil_div(args.channels, kLanes<Acc<T>>) * args.sides;
  dispatch_bool(args.sides == 2, [&](auto both) {
    parallel_rows(context, args.receivers(0), args.receivers(args.sides - 1), args.batch, vectors,
                  [&](int64_t b, int64_t begin, int64_t end) {
      for_each_block<Acc<T>>(begin, end, args.channels, [&](auto run, int64_t from, int64_t to) {
        grad_x_block<T, decltype(both)::value ? 2 : 1>(args, b, run, from, to);
      });
    });
  });
}

template <class T, class R>
void grad_weight_block(const AggregateBackwardArgs args, int64_t side, int64_t b, R run,
                       int64_t begin, int64_t end, Acc<T>* total) {
  using A = Acc<T>;
  const int64_t channels = args.channels, size = args.nodes * channels;
  const T* x = static_cast<const T*>(args.x) + b * size + run.first;
  const T* next = next_batch_row(x, b, args, size);
  const bool* mask = args.mask ? args.mask + b * args.nodes : nullptr;
  const A* scale = static_cast<const A*>(args.scale) + args.scale_row(b);
  const Csr csr = args.senders(side);

  for (int64_t i = begin; i < end; ++i) {
    prefetch(next + i * channels, R::vectors);
    const int64_t slot = i * args.sides + side, at = b * size * args.sides + slot * channels + run.first;
    const A s = scale[slot];
    Vec<A> grad[R::vectors], mean[R::vectors] = {};
    for (int v = 0; v < R::vectors; ++v) {
      grad[v] = run.read(static_cast<const T*>(args.grad_y) + at, v);
      if (args.normalize) mean[v] = run.read(static_cast<const T*>(args.y) + at, v);
    }
    for_each_neighbour(csr, i, [&](int64_t j, int64_t edge) {
      const bool present = !mask || mask[j];
      const T* row = pick(present, x + j * channels, kZeros<T>);
      Vec<A> dot{};
      for (int v = 0; v < R::vectors; ++v) dot += grad[v] * (run.read(row, v) - mean[v]);
      total[edge] += s * A(int(present)) * reduce_sum(dot);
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
      for (int64_t b = args.batch * group / args.groups; b < args.batch * (group + 1) / args.groups; ++b) {
        for_each_block<A>(begin, end, args.channels, [&](auto run, int64_t from, int64_t to) {
          grad_weight_block<T>(args, side, b, run, from, to, total);
        });
      }
    });
  }
}

}  // namespace stg::STG_ISA::wide
