// The CPU kernels for many channels: a vector holds channels of one node in one batch row.
#pragma once

#include "ops/aggregate/runs.h"

namespace stg::STG_ISA::wide {

// Runs of few vectors take several batch rows at once, to share the cost of reading the edges.
constexpr int rows_per_run(int64_t vectors) { return vectors == 1 ? 4 : vectors == 2 ? 2 : 1; }

// The batch rows `first` to `last` of the tensor that is summed, [batch, slots, channels].
template <class T>
struct Band {
  int64_t first, last, slots;
  const T* values;  // in place, or a copy with its slots `stride` apart
  int64_t stride;
  const T* ahead;  // what to prefetch

  // Past the last row, a run repeats that one.
  int64_t row(int r) const { return std::min(first + r, last); }
  const T* values_of(int r) const { return values + (row(r) - first) * slots * stride; }

  STG_NOINLINE void pad(int64_t padded, T* copy) {
    constexpr int lanes = kLanes<Acc<T>>;
    const int64_t count = (last - first + 1) * slots, channels = stride, tail = padded - lanes;
    const T* source = std::exchange(values, copy);
    for (int64_t slot = 0; slot < count; ++slot, source += channels, copy += padded) {
      for (int64_t c = 0; c < tail; c += lanes) store(copy + c, load(opaque(source + c)));
      store(copy + tail, load_partial(source + tail, int(channels - tail)));
    }
    stride = padded;
  }
};

// Calls body(run, rows, band, begin, end) on every part of the output, with `rows` a constant.
// Parallel over batch rows and nodes.
template <class T, class Body>
void for_each_part(const AggregateArgs& args, const Context& context, const void* input,
                   int64_t slots, const Csr& a, const Csr& b, const Body& body) {
  using A = Acc<T>;
  if (args.channels == 0) return;
  const int64_t channels = args.channels,
                vectors = ceil_div(channels, Word<T>::kChannels) * Word<T>::kVectors;
  const int64_t height = rows_per_run(vectors), bands = ceil_div(args.batch, height);
  // Wide vectors load at half speed unless aligned, which repays a copy.
  const int64_t cells = height * slots * vectors;
  const bool pad = kVectorBytes > 16 && sizeof(T) >= 4 && channels % kLanes<A> != 0 &&
                   a.start(args.nodes) >= 8 * args.nodes && bands >= context.threads &&
                   cells <= 1 << 16;
  const std::unique_ptr<Cell<A>[]> copies(pad ? new Cell<A>[context.threads * cells] : nullptr);

  const auto run_band = [&](int64_t index, int64_t begin, int64_t end, int thread) {
    const int64_t first = index * height, last = std::min(first + height, args.batch) - 1;
    const T* values = static_cast<const T*>(input) + first * slots * channels;
    // The next band; in the last, some way on, as large graphs tend to link nearby numbers.
    const int64_t lead = index + 1 < bands ? height * slots * channels : 1 << 15;
    Band<T> band{first, last, slots, values, channels, values + lead};
    if (pad) band.pad(vectors * kLanes<A>, reinterpret_cast<T*>(&copies[thread * cells]));
    for_each_block<T>(begin, end, channels, !pad, [&](auto run, int64_t from, int64_t to) {
      constexpr int R = rows_per_run(decltype(run)::vectors);
      if (first < last) return body(run, std::integral_constant<int, R>{}, band, from, to);
      body(run, std::integral_constant<int, 1>{}, band, from, to);
    });
  };
  parallel_rows(context, a, b, bands, vectors * height * args.sides, run_band);
}

// `chosen` if `choose`, else `other`, by arithmetic: a branch on a mask would be mispredicted.
template <class P>
STG_INLINE P* pick(bool choose, P* chosen, P* other) {
  const uintptr_t a = uintptr_t(chosen), b = uintptr_t(other);
  return reinterpret_cast<P*>(b ^ ((a ^ b) & -uintptr_t(choose)));
}

template <class T>
alignas(64) inline constexpr T kZeros[kMaxWords<T> * Word<T>::kChannels] = {};
template <class A>
inline constexpr A kZeroOrOne[2] = {0, 1};

template <class T, bool masked, int R, class Run>
STG_NOINLINE void forward_block(const AggregateArgs& args, int64_t side, Run run,
                                const Band<T>& band, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const int64_t channels = args.channels, sides = args.sides, size = args.nodes * channels;
  const int64_t stride = band.stride;
  const A* weight = static_cast<const A*>(args.weight);
  const Csr csr = args.senders(side);
  const bool normalize = args.normalize, keep_scale = run.first == 0 && (masked || band.first == 0);
  const T *x[R], *ahead[R];
  const bool* mask[R];
  T* y[R];
  A* scale[R];
  STG_EACH(r, R) {
    x[r] = opaque(band.values_of(r) + run.first);
    ahead[r] = band.ahead + r * size + run.first;
    mask[r] = masked ? args.mask + band.row(r) * args.nodes : nullptr;
    y[r] = static_cast<T*>(args.y) + band.row(r) * size * sides + side * channels + run.first;
    scale[r] = static_cast<A*>(args.scale) + args.scale_row(band.row(r)) + side;
  }
  for (int64_t i = begin; i < end; ++i) {
    STG_EACH(r, R) run.prefetch(ahead[r] + i * channels);
    Vec<A> sum[R][Run::vectors] = {};
    A divisor[R] = {}, s = 0;
    for_each_neighbour(csr, i, [&](int64_t j, int64_t edge) STG_INLINE_LAMBDA {
      const A w = weight[edge];
      if (!masked) divisor[0] += w;
      STG_EACH(r, R) {
        const T* row = opaque(x[r] + j * stride);
        if constexpr (masked) {
          row = pick(mask[r][j], row, kZeros<T>);
          divisor[r] += w * kZeroOrOne<A>[mask[r][j]];
        }
        STG_EACH(v, Run::vectors) sum[r][v] += w * run.read_whole(row, v);
      }
    });
    STG_EACH(r, R) {
      if (masked || r == 0) {
        s = scale_for(divisor[r], normalize);
        if (keep_scale) scale[r][i * sides] = s;
      }
      STG_EACH(v, Run::vectors) sum[r][v] *= s;
      run.write(y[r] + i * sides * channels, sum[r]);
    }
  }
}

template <class T>
void forward(const AggregateArgs& args, const Context& context) {
  const Csr a = args.senders(0), b = args.senders(args.sides - 1);
  for_each_part<T>(args, context, args.x, args.nodes, a, b, [&](auto run, auto rows, auto... part) {
    for (int64_t side = 0; side < args.sides; ++side) {
      args.mask ? forward_block<T, true, rows>(args, side, run, part...)
                : forward_block<T, false, rows>(args, side, run, part...);
    }
  });
}

template <class T, bool masked, int R, class Run>
STG_NOINLINE void grad_x_block(const AggregateBackwardArgs& args,
                               const Receivers<Acc<T>>& receivers, Run run, const Band<T>& band,
                               int64_t begin, int64_t end) {
  using A = Acc<T>;
  using Bits = decltype(Vec<A>{} < Vec<A>{});
  const int64_t channels = args.channels, sides = args.sides, nodes = args.nodes;
  const int64_t stride = band.stride;
  const T *grad_y[R], *ahead[R];
  const A* scale[R];
  const bool* mask[R];
  T* grad_x[R];
  STG_EACH(r, R) {
    grad_y[r] = opaque(band.values_of(r) + run.first);
    ahead[r] = band.ahead + r * nodes * sides * channels + run.first;
    scale[r] = static_cast<const A*>(args.scale) + args.scale_row(band.row(r));
    mask[r] = masked ? args.mask + band.row(r) * nodes : nullptr;
    grad_x[r] = static_cast<T*>(args.grad_x) + band.row(r) * nodes * channels + run.first;
  }
  for (int64_t j = begin; j < end; ++j) {
    Vec<A> sum[R][Run::vectors] = {};
    for (int64_t side = 0; side < sides; ++side) {
      STG_EACH(r, R) run.prefetch(ahead[r] + (j * sides + side) * channels);
      receivers.for_each(side, j, [&](int64_t i, A weight) STG_INLINE_LAMBDA {
        const int64_t slot = i * sides + side;
        STG_EACH(r, R) {
          const Vec<A> w = masked ? splat(weight) * scale[r][slot] : splat(weight);
          const T* row = opaque(grad_y[r] + slot * stride);
          STG_EACH(v, Run::vectors) sum[r][v] += w * run.read_whole(row, v);
        }
      });
    }
    STG_EACH(r, R) {
      const Bits keep = Bits{} - int(!masked || mask[r][j]);
      STG_EACH(v, Run::vectors) sum[r][v] = Vec<A>(Bits(sum[r][v]) & keep);
      run.write(grad_x[r] + j * channels, sum[r]);
    }
  }
}

template <class T>
void grad_x(const AggregateBackwardArgs& args, const Context& context) {
  const Receivers<Acc<T>> receivers(args, context);
  for_each_part<T>(args, context, args.grad_y, args.nodes * args.sides, args.receivers(0),
                   args.receivers(args.sides - 1), [&](auto run, auto rows, auto... part) {
                     args.mask ? grad_x_block<T, true, rows>(args, receivers, run, part...)
                               : grad_x_block<T, false, rows>(args, receivers, run, part...);
                   });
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
    Vec<A> grad[Run::vectors];
    STG_EACH(v, Run::vectors) grad[v] = run.read(static_cast<const T*>(args.grad_y) + at, v);
    const auto dot = [&](const T* row) STG_INLINE_LAMBDA {
      Vec<A> sums[2] = {};
      STG_EACH(v, Run::vectors) sums[v % 2] += grad[v] * run.read(row, v);
      return Run::vectors > 1 ? sums[0] + sums[1] : sums[0];
    };
    const Vec<A> mean = args.normalize ? dot(static_cast<const T*>(args.y) + at) : Vec<A>{};
    const auto add = [&](int64_t edge, A factor, const T* row) STG_INLINE_LAMBDA {
      total[edge] += factor * reduce_sum(dot(opaque(row)) - mean);
    };
    if (!mask) {
      for_each_neighbour(csr, i, [&](int64_t j, int64_t edge) STG_INLINE_LAMBDA {
        add(edge, s, x + j * channels);
      });
      continue;
    }
    for_each_neighbour(csr, i, [&](int64_t j, int64_t edge) STG_INLINE_LAMBDA {
      add(edge, s * kZeroOrOne<A>[mask[j]], pick(mask[j], x + j* channels, kZeros<T>));
    });
  }
}

template <class T>
void grad_weight(const AggregateBackwardArgs& args, const Context& context) {
  using A = Acc<T>;
  const int64_t vectors = ceil_div(args.channels, kLanes<A>) * ceil_div(args.batch, args.groups);
  for (int64_t side = 0; side < args.sides; ++side) {
    parallel_rows(context, args.senders(side), args.senders(side), args.groups, vectors,
                  [&](int64_t group, int64_t begin, int64_t end, int) {
                    A* total = static_cast<A*>(args.grad_weight) + group * args.capacity;
                    for (int64_t b = args.batch * group / args.groups;
                         b < args.batch * (group + 1) / args.groups; ++b) {
                      for_each_block<T>(begin, end, args.channels, false,
                                        [&](auto run, int64_t from, int64_t to) {
                                          grad_weight_block<T>(args, side, b, run, from, to, total);
                                        });
                    }
                  });
  }
}

}  // namespace stg::STG_ISA::wide
