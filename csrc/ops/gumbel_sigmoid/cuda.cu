// Parallel over rows: a warp or half a warp takes one, and each thread four columns at a time.
#include "cuda/launch.cuh"
#include "ops/gumbel_sigmoid/args.h"
#include "ops/gumbel_sigmoid/device.cuh"

namespace stg::cuda {
namespace {

constexpr int kThreads = 256;

STG_HD int lanes_per_row(int64_t width) { return width > 512 ? kWarp : kWarp / 2; }

// Every thread of a block makes the same number of calls, so the body may sum across its warp.
template <class T, class Args, class Body>
__device__ __forceinline__ void for_each_row(const Args& args, const Body& body) {
  const int group = lanes_per_row(args.width), rows_per_block = kThreads / group;
  for (int64_t base = int64_t(blockIdx.x) * rows_per_block; base * args.width < args.count;
       base += int64_t(gridDim.x) * rows_per_block) {
    const int64_t row = base + threadIdx.x / group;
    const int64_t first = row * args.width < args.count ? row * args.width : args.count;
    const int64_t length = first + args.width < args.count ? args.width : args.count - first;
    // Quads start at multiples of 4 in the stream: one Philox block and one aligned load each.
    const int start = 4 * int(threadIdx.x % group) - int(first % 4);
    body(RowShare<T>{first, length, args.self_edges ? -1 : row % args.width, start, group});
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) sample_kernel(GumbelSigmoidArgs args) {
  const ScalarSampler<Acc<T>> sampler(args.seed, args.tau, args.hard);
  T* out = static_cast<T*>(args.out);
  for_each_row<T>(args, [&](const RowShare<T>& row) {
    Acc<T> degree = 0, logits[4];
    row.for_each_quad([&](Quad quad) {
      quad.read(static_cast<const T*>(args.logits) + row.first, logits);
      degree += row.sample(sampler, quad, logits, out);
    });
    if (args.transition) row.normalize(degree, out);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads) sample_backward_kernel(GumbelSigmoidBackwardArgs args) {
  const ScalarSampler<Acc<T>> sampler(args.seed, args.tau, false);
  const T* grad_out = static_cast<const T*>(args.grad_out);
  for_each_row<T>(args, [&](const RowShare<T>& row) {
    RowGradient<Acc<T>> to_sample;
    if (args.transition) to_sample = row.gradient(static_cast<const T*>(args.transition), grad_out);
    row.for_each_quad([&](Quad quad) {
      Acc<T> values[4];
      quad.read(static_cast<const T*>(args.logits) + row.first, values);
      row.backward(sampler, to_sample, quad, grad_out, values);
      quad.write(static_cast<T*>(args.grad_logits) + row.first, values);
    });
  });
}

template <class Args>
void launch_over_rows(void (*kernel)(Args), const Args& args, const Context& context) {
  const unsigned blocks =
      blocks_for(ceil_div(args.count, args.width), kThreads / lanes_per_row(args.width));
  launch(kernel, blocks, kThreads, 0, context, args);
}

}  // namespace

void gumbel_sigmoid(const GumbelSigmoidArgs& args, const Context& context) {
  dispatch_dtype(args.dtype,
                 [&](auto tag) { launch_over_rows(sample_kernel<decltype(tag)>, args, context); });
}

void gumbel_sigmoid_backward(const GumbelSigmoidBackwardArgs& args, const Context& context) {
  dispatch_dtype(args.dtype, [&](auto tag) {
    launch_over_rows(sample_backward_kernel<decltype(tag)>, args, context);
  });
}

}  // namespace stg::cuda
