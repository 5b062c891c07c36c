#include "cpu/pages.h"
#include "ops/aggregate/narrow.h"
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

}  // namespace

void aggregate(const AggregateArgs& args, const Context& context) {
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    prefer_huge_pages(args.y, args.batch * args.nodes * args.sides * args.channels * sizeof(T));
    if (narrow::suits(args, kLanes<Acc<T>>)) return narrow_forward<Acc<T>>(args, context);
    wide::forward<T>(args, context);
  });
}

void aggregate_backward(const AggregateBackwardArgs& args, const Context& context) {
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    if (args.grad_x)
      prefer_huge_pages(args.grad_x, args.batch * args.nodes * args.channels * sizeof(T));
    if (narrow::suits(args, kLanes<Acc<T>>)) return narrow_backward<Acc<T>>(args, context);
    if (args.grad_x) wide::grad_x<T>(args, context);
    if (!args.grad_weight) return;
    wide::grad_weight<T>(args, context);
    add_groups(static_cast<Acc<T>*>(args.grad_weight), args.groups, args.capacity, context);
  });
}

}  // namespace stg::STG_ISA
