// Parallel over rows; SIMD along each.
#include "cpu/pages.h"
#include "cpu/parallel.h"
#include "ops/gumbel_sigmoid/args.h"
#include "ops/gumbel_sigmoid/rows.h"

namespace stg::STG_ISA {
namespace {

template <class Args, class Body>
void for_each_row(const Args& args, const Context& context, const Body& body) {
  const int64_t width = args.width;
  parallel_for(
      context, ceil_div(args.count, width), 16384 / width, [&](int64_t begin, int64_t end, int) {
        for (int64_t row = begin; row < end; ++row) {
          const int64_t first = row * width;
          body(Row{first, std::min(width, args.count - first), args.self_edges ? -1 : row % width});
        }
      });
}

}  // namespace

void gumbel_sigmoid(const GumbelSigmoidArgs& args, const Context& context) {
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    const VectorSampler<Acc<T>> sampler(args.seed, args.tau, args.hard);
    prefer_huge_pages(args.out, args.count * sizeof(T));
    for_each_row(args, context, [&](Row row) {
      sample_row(sampler, row, static_cast<const T*>(args.logits) + row.first, args.transition,
                 static_cast<T*>(args.out) + row.first);
    });
  });
}

void gumbel_sigmoid_backward(const GumbelSigmoidBackwardArgs& args, const Context& context) {
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    const VectorSampler<Acc<T>> sampler(args.seed, args.tau, false);
    prefer_huge_pages(args.grad_logits, args.count * sizeof(T));
    for_each_row(args, context, [&](Row row) {
      const auto at = [&](const void* data) { return static_cast<const T*>(data) + row.first; };
      sample_row_backward(sampler, row, at(args.logits),
                          args.transition ? at(args.transition) : nullptr, at(args.grad_out),
                          static_cast<T*>(args.grad_logits) + row.first);
    });
  });
}

}  // namespace stg::STG_ISA
