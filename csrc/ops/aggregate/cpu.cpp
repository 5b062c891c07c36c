#include <atomic>
#include <new>

#include "cpu/pages.h"
#include "ops/aggregate/narrow.h"
#include "ops/aggregate/panels.h"
#include "ops/aggregate/wide.h"

namespace stg::STG_ISA {
namespace {

template <class A>
void narrow_forward(const AggregateArgs& args, const Context& context) {
  narrow::with_kernels<A>(args, context, [](const auto& kernels) { kernels.forward(); });
}

template <class A>
void narrow_backward(const AggregateBackwardArgs& args, const Context& context) {
  narrow::with_kernels<A>(args, context, [&](const auto& kernels) {
    if (args.grad_x) kernels.grad_x(args.grad_y, args.grad_x);
    if (args.grad_weight) kernels.grad_weight(args.grad_y, static_cast<A*>(args.grad_weight));
  });
}

template <class A>
void add_groups(A* rows, int64_t groups, int64_t capacity, const Context& context) {
  parallel_for(context, capacity, 1 << 14, [&](int64_t begin, int64_t end, int) {
    for (int64_t group = 1; group < groups; ++group) {
      for (int64_t edge = begin; edge < end; ++edge) rows[edge] += rows[group * capacity + edge];
    }
  });
}

// The arguments for one sample's batch rows alone.
template <class T, class Args>
Args one_sample(Args args, int64_t sample) {
  const auto skip = [](auto*& tensor, int64_t bytes) {
    using Pointer = std::decay_t<decltype(tensor)>;
    if (tensor) tensor = reinterpret_cast<Pointer>(uintptr_t(tensor) + bytes);
  };
  const int64_t rows = args.batch / args.samples, first = sample * rows;
  const int64_t x_bytes = first * args.nodes * args.channels * sizeof(T),
                weight_bytes = sample * args.capacity * sizeof(Acc<T>);
  skip(args.scale, args.scale_row(first) * sizeof(Acc<T>));
  skip(args.x, x_bytes);
  skip(args.y, x_bytes * args.sides);
  skip(args.mask, first * args.nodes);
  skip(args.weight, weight_bytes);
  if constexpr (std::is_same_v<Args, AggregateBackwardArgs>) {
    skip(args.grad_x, x_bytes);
    skip(args.grad_y, x_bytes * args.sides);
    skip(args.grad_weight, weight_bytes);
    args.groups = 1;
  }
  args.batch = rows, args.samples = 1;
  return args;
}

// Calls run(args, context) on each sample. Threads share out the samples, or each of a few.
template <class T, class Args, class Run>
void for_each_sample(const Args& args, const Context& context, const Run& run) {
  if (args.batch == 0) return;
  if (args.samples == 1) return run(args, context);
  if (args.samples < 4 * context.threads && args.samples % context.threads != 0) {
    for (int64_t s = 0; s < args.samples; ++s) run(one_sample<T>(args, s), context);
    return;
  }
  const int64_t cost = (args.nodes + args.capacity) *
                       (2 + args.batch / args.samples * args.channels / kLanes<Acc<T>>);
  std::atomic<bool> out_of_memory = false;
  parallel_shares(context, args.samples, 40000 / (cost + 1), [&](int64_t begin, int64_t end, int) {
    try {
      for (int64_t s = begin; s < end; ++s) run(one_sample<T>(args, s), Context{1, nullptr});
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  });
  if (out_of_memory) throw std::bad_alloc();
}

template <class T>
void forward(const AggregateArgs& args, const Context& context) {
  if (panels::try_run<T>(args, context, false, args.x, args.y)) return;
  if (narrow::suits(args, kLanes<Acc<T>>)) return narrow_forward<Acc<T>>(args, context);
  wide::forward<T>(args, context);
}

template <class T>
void backward(AggregateBackwardArgs args, const Context& context) {
  if (args.grad_x && panels::try_run<T>(args, context, true, args.grad_y, args.grad_x)) {
    args.grad_x = nullptr;
  }
  if (narrow::suits(args, kLanes<Acc<T>>)) return narrow_backward<Acc<T>>(args, context);
  if (args.grad_x) wide::grad_x<T>(args, context);
  if (!args.grad_weight) return;
  wide::grad_weight<T>(args, context);
  add_groups(static_cast<Acc<T>*>(args.grad_weight), args.groups, args.capacity, context);
}

}  // namespace

void aggregate(const AggregateArgs& args, const Context& context) {
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    prefer_huge_pages(args.y, args.batch * args.nodes * args.sides * args.channels * sizeof(T));
    for_each_sample<T>(args, context, forward<T>);
  });
}

void aggregate_backward(const AggregateBackwardArgs& args, const Context& context) {
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    if (args.grad_x)
      prefer_huge_pages(args.grad_x, args.batch * args.nodes * args.channels * sizeof(T));
    for_each_sample<T>(args, context, backward<T>);
  });
}

}  // namespace stg::STG_ISA
