// Every sum is made by one thread or one warp in a fixed order, so there are no atomics.
#include "common/whole.h"
#include "cuda/device.cuh"
#include "cuda/launch.cuh"
#include "ops/aggregate/args.h"

namespace stg::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRows = 4;  // the batch rows that share a thread's reads of the edges

template <class T, int P>
__device__ const Pack<T, P>* pack_at(const void* tensor, int64_t offset) {
  return reinterpret_cast<const Pack<T, P>*>(static_cast<const T*>(tensor) + offset);
}

// P neighbouring channels, widened.
template <class T, int P>
struct Channels {
  Acc<T> values[P];

  __device__ static Channels widen(const Pack<T, P>& pack) {
    Channels channels;
    for (int p = 0; p < P; ++p) channels.values[p] = pack.values[p];
    return channels;
  }
  __device__ static Channels read(const void* tensor, int64_t offset) {
    return widen(read_whole(pack_at<T, P>(tensor, offset)));
  }
  __device__ void write(void* tensor, int64_t offset, Acc<T> factor) const {
    Pack<T, P> pack;
    for (int p = 0; p < P; ++p) pack.values[p] = T(values[p] * factor);
    write_whole(reinterpret_cast<Pack<T, P>*>(static_cast<T*>(tensor) + offset), pack);
  }
  __device__ void add(Acc<T> factor, const Channels& other) {
    for (int p = 0; p < P; ++p) values[p] += factor * other.values[p];
  }
};

// One pack of channels in each of a thread's batch rows, of a tensor [batch, slots, channels].
template <class T, int P>
struct Column {
  const Pack<T, P>* rows[kRows];
  int64_t packs;
  int count;  // of the rows that exist

  __device__ Column(const AggregateArgs& args, const void* tensor, int64_t slots, int64_t b,
                    int64_t c)
      : packs(args.channels / P), count(args.batch - b < kRows ? args.batch - b : kRows) {
    for (int r = 0; r < kRows; ++r)
      rows[r] = pack_at<T, P>(tensor, (b + r) * slots * args.channels + c);
  }

  // Calls use(r, channels) for each row. All the reads come first, so that they overlap.
  template <class Use>
  __device__ __forceinline__ void read(int64_t slot, const Use& use) const {
    Pack<T, P> values[kRows] = {};
    for (int r = 0; r < kRows; ++r) {
      if (r < count) values[r] = read_whole(rows[r] + slot * packs);
    }
    for (int r = 0; r < kRows; ++r) use(r, Channels<T, P>::widen(values[r]));
  }
};

// Calls body(first batch row, node, first channel) for each of this thread's cells. Blocks that run
// together share batch rows, whose nodes therefore stay in L2.
template <int P, class Body>
__device__ void for_each_cell(const AggregateArgs& args, Body body) {
  const int64_t packs = args.channels / P;
  for (int64_t cell = global_thread(); cell < args.nodes * packs; cell += grid_threads()) {
    const int64_t node = cell / packs, channel = (cell - node * packs) * P;
    for (int64_t b = int64_t(blockIdx.y) * kRows; b < args.batch; b += int64_t(gridDim.y) * kRows) {
      body(b, node, channel);
    }
  }
}

__device__ bool is_present(const AggregateArgs& args, int64_t b, int64_t node) {
  return b < args.batch && (!args.mask || args.mask[b * args.nodes + node]);
}

// Whether batch rows differ in their edges' weights: by a mask, or by having their own.
bool varies(const AggregateArgs& args) { return args.mask || args.samples > 1; }

// The weights and scales of a thread's batch rows. Those of a row past the last must not be read.
template <class A, bool varied>
struct RowWeights {
  const A* weight[kRows];
  A* scale[kRows];

  __device__ RowWeights(const AggregateArgs& args, int64_t b) {
    for (int r = 0; r < kRows; ++r) {
      const int64_t sample = varied ? args.sample_of(b + r) : 0;
      weight[r] = static_cast<const A*>(args.weight) + sample * args.capacity;
      scale[r] = static_cast<A*>(args.scale) + (varied ? args.scale_row(b + r) : 0);
    }
  }
};

// Parallel over runs of batch rows, nodes and packs of channels.
template <class T, int P, bool varied>
__global__ void __launch_bounds__(kThreads) forward_kernel(const AggregateArgs args) {
  using A = Acc<T>;
  for_each_cell<P>(args, [&](int64_t b, int64_t i, int64_t c) {
    const Column<T, P> x(args, args.x, args.nodes, b, c);
    const RowWeights<A, varied> rows(args, b);
    for (int64_t side = 0; side < args.sides; ++side) {
      Channels<T, P> sum[kRows] = {};
      A divisor[kRows] = {};
      for_each_neighbour(args.senders(side), i, [&](int64_t j, int64_t edge) {
        x.read(j, [&](int r, const Channels<T, P>& values) {
          if (varied && !is_present(args, b + r, j)) return;
          const A w = rows.weight[r][edge];
          divisor[r] += w;
          sum[r].add(w, values);
        });
      });
      const int64_t slot = i * args.sides + side;
      for (int r = 0; r < kRows; ++r) {
        if (b + r >= args.batch) continue;
        const A s = scale_for(divisor[r], args.normalize);
        // Of the batch rows that share a scale, the first writes it.
        if (c == 0 &&
            (b + r == 0 || (varied && args.scale_row(b + r - 1) != args.scale_row(b + r))))
          rows.scale[r][slot] = s;
        sum[r].write(args.y, ((b + r) * args.nodes * args.sides + slot) * args.channels + c, s);
      }
    }
  });
}

// Parallel as the forward kernel.
template <class T, int P, bool varied>
__global__ void __launch_bounds__(kThreads) grad_x_kernel(const AggregateBackwardArgs args) {
  using A = Acc<T>;
  for_each_cell<P>(args, [&](int64_t b, int64_t j, int64_t c) {
    const Column<T, P> grad_y(args, args.grad_y, args.nodes * args.sides, b, c);
    Channels<T, P> sum[kRows] = {};
    const RowWeights<A, varied> rows(args, b);
    bool present[kRows];
    for (int r = 0; r < kRows; ++r) present[r] = is_present(args, b + r, j);
    for (int64_t side = 0; side < args.sides; ++side) {
      for_each_neighbour(args.receivers(side), j, [&](int64_t i, int64_t edge) {
        const int64_t slot = i * args.sides + side;
        grad_y.read(slot, [&](int r, const Channels<T, P>& values) {
          if (!varied || present[r]) sum[r].add(rows.weight[r][edge] * rows.scale[r][slot], values);
        });
      });
    }
    for (int r = 0; r < kRows; ++r) {
      if (b + r < args.batch)
        sum[r].write(args.grad_x, ((b + r) * args.nodes + j) * args.channels + c, 1);
    }
  });
}

// A warp per node and group of batch rows; `width` lanes share a batch row's channels.
template <class T, int P>
__global__ void __launch_bounds__(kThreads)
    grad_weight_kernel(const AggregateBackwardArgs args, int side, int width) {
  using A = Acc<T>;
  using C = Channels<T, P>;
  const int lane = threadIdx.x % kWarp;
  for (int64_t task = global_thread() / kWarp; task < args.groups * args.nodes;
       task += grid_threads() / kWarp) {
    const int64_t group = task / args.nodes, i = task % args.nodes, slot = i * args.sides + side;
    const int64_t first = args.batch * group / args.groups,
                  last = args.batch * (group + 1) / args.groups;
    // Without a mask, a group's rows share their scale.
    const int64_t stride = args.mask ? args.nodes * args.sides : 0;
    const A* scale = static_cast<const A*>(args.scale) + args.scale_row(first) + slot;
    for_each_neighbour(args.senders(side), i, [&](int64_t j, int64_t edge) {
      A total = 0;
      for (int64_t b = first + lane / width; b < last; b += kWarp / width) {
        if (!is_present(args, b, j)) continue;
        A dot = 0;
        for (int64_t c = lane % width * P; c < args.channels; c += width * P) {
          const int64_t at = (b * args.nodes * args.sides + slot) * args.channels + c;
          const C grad = C::read(args.grad_y, at);
          C difference = C::read(args.x, (b * args.nodes + j) * args.channels + c);
          if (args.normalize) difference.add(-1, C::read(args.y, at));
          for (int p = 0; p < P; ++p) dot += grad.values[p] * difference.values[p];
        }
        total += dot * scale[(b - first) * stride];
      }
      total = warp_sum(total);
      if (lane == 0) static_cast<A*>(args.grad_weight)[group * args.capacity + edge] += total;
    });
  }
}

// Parallel over edges.
template <class A>
__global__ void add_groups_kernel(A* rows, int64_t groups, int64_t capacity) {
  for (int64_t edge = global_thread(); edge < capacity; edge += grid_threads()) {
    A total = rows[edge];
    for (int64_t group = 1; group < groups; ++group) total += rows[group * capacity + edge];
    rows[edge] = total;
  }
}

// Calls body(T{}, P) with 16-byte packs if the channel count and these addresses allow them.
template <class Body>
void dispatch_pack(const AggregateArgs& args, bool aligned, Body body) {
  dispatch_dtype(args.dtype, [&](auto tag) {
    constexpr int full = 16 / sizeof(tag);
    if (aligned && is_aligned(args.x) && is_aligned(args.y) && args.channels % full == 0) {
      body(tag, std::integral_constant<int, full>{});
    } else {
      body(tag, std::integral_constant<int, 1>{});
    }
  });
}

dim3 cell_grid(const AggregateArgs& args, int pack) {
  const int64_t runs = std::min<int64_t>(ceil_div(args.batch, kRows), 65535);
  return dim3(blocks_for(args.nodes * (args.channels / pack), kThreads), unsigned(runs));
}

template <class T, int P>
void backward(const AggregateBackwardArgs& args, const Context& context) {
  const auto grad_x = varies(args) ? grad_x_kernel<T, P, true> : grad_x_kernel<T, P, false>;
  if (args.grad_x) launch(grad_x, cell_grid(args, P), kThreads, 0, context, args);
  if (!args.grad_weight || args.batch == 0) return;
  int width = 1;
  while (width < kWarp && width * P < args.channels) width *= 2;
  const unsigned grid = blocks_for(args.groups * args.nodes, kThreads / kWarp);
  // Both sides add to the same edges, so they take turns.
  for (int side = 0; side < args.sides; ++side) {
    launch(grad_weight_kernel<T, P>, grid, kThreads, 0, context, args, side, width);
  }
  if (args.samples > 1) return;
  launch(add_groups_kernel<Acc<T>>, blocks_for(args.capacity, kThreads), kThreads, 0, context,
         static_cast<Acc<T>*>(args.grad_weight), args.groups, args.capacity);
}

}  // namespace

void aggregate(const AggregateArgs& args, const Context& context) {
  dispatch_pack(args, true, [&](auto tag, auto pack) {
    constexpr int P = decltype(pack)::value;
    using T = decltype(tag);
    launch(varies(args) ? forward_kernel<T, P, true> : forward_kernel<T, P, false>,
           cell_grid(args, P), kThreads, 0, context, args);
  });
}

void aggregate_backward(const AggregateBackwardArgs& args, const Context& context) {
  dispatch_pack(args, is_aligned(args.grad_y) && is_aligned(args.grad_x), [&](auto tag, auto pack) {
    backward<decltype(tag), decltype(pack)::value>(args, context);
  });
}

}  // namespace stg::cuda
