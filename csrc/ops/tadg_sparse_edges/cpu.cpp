// Parallel over graphs and ranges of rows; SIMD along chunks of edges, which run on from one row to
// the next. Backward recomputes the logits.
#include "ops/gumbel_sigmoid/rows.h"
#include "ops/tadg_edges/mlp.h"
#include "ops/tadg_sparse_edges/args.h"

namespace stg::STG_ISA {
namespace {

constexpr int kChunk = kNoiseChunk;
constexpr int64_t kTaskRows = 64;

// Whether a graph's factors, which are read in no order, must be fetched ahead of time.
template <class A>
bool outgrows_cache(const TadgSparseEdgesArgs& args) {
  return args.nodes * args.rank() * sizeof(A) > 1 << 20;
}

template <class A>
STG_INLINE void prefetch(const A* row, int64_t count) {
  constexpr int64_t kLine = 64 / sizeof(A);
  for (int64_t at = 0; at < count; at += kLine) __builtin_prefetch(row + at, 0, 2);
  __builtin_prefetch(row + count - (count > 0), 0, 2);
}

// One thread's memory for up to kChunk consecutive entries of the incoming side.
template <class A>
struct Chunk {
  const TadgSparseEdgesArgs& args;
  const VectorSampler<A> sampler;
  Mlp<A> mlp;
  std::vector<Vec<A>> lane_moments;
  int count = 0;
  int32_t receiver[kChunk], edge[kChunk];  // the edge is -1 where the entry does not count
  const A *query[kChunk], *key[kChunk];
  alignas(kVectorBytes) A scores[kScores][kChunk], logits[kChunk], addend[kChunk];

  explicit Chunk(const TadgSparseEdgesArgs& args)
      : args(args),
        sampler(args.seed, args.tau, args.hard),
        mlp(args.hidden),
        lane_moments(args.hidden * kMoments) {}

  int padded_count() const { return ceil_div(count, kMlpStep<A>) * kMlpStep<A>; }

  // Calls use() on each chunk of these rows, with its scores and noisy logits in place.
  template <class Use>
  void for_each(int64_t graph, int64_t begin, int64_t end, const Use& use) {
    const Csr csr = args.side(kIncoming);
    const int64_t rank = args.rank();
    const A* queries = static_cast<const A*>(args.query) + graph * args.nodes * rank;
    const A* keys = static_cast<const A*>(args.key) + graph * args.nodes * rank;
    const A* prior = static_cast<const A*>(args.prior);
    mlp.select_graph(static_cast<const A*>(args.units), graph);
    const bool is_large = outgrows_cache<A>(args);
    int64_t row = begin;
    for (int64_t first = csr.start(begin), last = csr.start(end); first < last; first += kChunk) {
      const int used = count = int(std::min<int64_t>(last - first, kChunk));
      for (int n = 0; n < used;) {
        while (csr.start(row + 1) <= first + n) ++row;  // ends at `end` at the latest
        for (const int stop = int(std::min<int64_t>(csr.start(row + 1) - first, used)); n < stop;
             ++n) {
          const int32_t other = csr.node[first + n], id = csr.edge[first + n];
          const bool counts = csr.in_range(other, id) && other != row;
          receiver[n] = int32_t(row);
          edge[n] = counts ? id : -1;
          query[n] = queries + row * rank;
          key[n] = keys + (counts ? other : row) * rank;
          addend[n] = prior && counts ? prior[id] : 0;
          if (is_large) prefetch(key[n], rank);
        }
      }
      for (int n = used; n < padded_count(); ++n) {
        edge[n] = -1, query[n] = query[used - 1], key[n] = key[0], addend[n] = 0;
      }
      compute_logits(graph * args.capacity + first);
      use();
    }
  }

  // One score of the vector of entries from `at` on. With `one_row` they share their query.
  template <bool one_row>
  STG_INLINE Vec<A> dot_products(int at, int64_t begin, int64_t end) const {
    Vec<A> products[kLanes<A>];
    STG_UNROLL
    for (int n = 0; n < kLanes<A>; ++n) products[n] = Vec<A>{};  // `= {}` would go through memory
    for_each_span<A>(begin, end, [&](auto span) __attribute__((always_inline)) {
      const A *const *queries = query + at, *const *keys = key + at;
      asm("" : "+r"(queries), "+r"(keys));  // or GCC loads every pointer early, and spills them
      const Vec<A> first = span.read(queries[0]);
      STG_UNROLL
      for (int n = 0; n < kLanes<A>; ++n) {
        products[n] += (one_row ? first : span.read(queries[n])) * span.read(keys[n]);
      }
    });
    return sum_each(products);
  }

  __attribute__((noinline)) void compute_logits(int64_t position) {
    for (int at = 0; at < padded_count(); at += kLanes<A>) {
      const bool one_row = query[at] == query[at + kLanes<A> - 1];
      for (int c = 0; c < kScores; ++c) {
        const int64_t begin = args.first_factor(c), end = args.first_factor(c + 1);
        store(scores[c] + at,
              one_row ? dot_products<true>(at, begin, end) : dot_products<false>(at, begin, end));
      }
    }
    mlp.forward({scores[0], scores[1], scores[2]}, logits, padded_count());
    add_to_logits();
    if (!sampler.has_noise) return;
    draw_noise(sampler.seed, position, count, addend);
    add_to_logits();
  }

  void add_to_logits() {
    for (int at = 0; at < count; at += kLanes<A>) {
      store(logits + at, load(logits + at) + load(addend + at));
    }
  }
};

template <class A>
void forward_rows(Chunk<A>& chunk, int64_t graph, int64_t begin, int64_t end) {
  const auto& args = chunk.args;
  A* weight = static_cast<A*>(args.weight) + graph * args.capacity;
  double sums[kTaskRows] = {};
  chunk.for_each(graph, begin, end, [&] {
    for (int at = 0; at < chunk.count; at += kLanes<A>) {
      store(chunk.logits + at, chunk.sampler.value(load(chunk.logits + at)));
    }
    for (int n = 0, count = chunk.count; n < count;) {
      const int32_t row = chunk.receiver[n];
      double sum = sums[row - begin];
      for (; n < count && chunk.receiver[n] == row; ++n) {
        if (chunk.edge[n] >= 0) sum += weight[chunk.edge[n]] = chunk.logits[n];
      }
      sums[row - begin] = sum;
    }
  });
  const Csr csr = args.side(kIncoming);
  for (int64_t row = begin; row < end; ++row) {
    const A own = static_cast<A*>(args.own)[graph * args.nodes + row] =
        A(1 / (1 + sums[row - begin]));
    for_each_neighbour(csr, row, [&](int64_t, int64_t edge) { weight[edge] *= own; });
  }
}

// Writes the gradients of the edges into up to kTaskRows rows, and adds to the lanes' moments.
template <class A>
void backward_rows(const TadgSparseEdgesBackwardArgs& args, Chunk<A>& chunk, int64_t graph,
                   int64_t begin, int64_t end) {
  const int64_t edges = graph * args.capacity, nodes = graph * args.nodes;
  const A *weight = static_cast<const A*>(args.weight) + edges,
          *grad_weight = static_cast<const A*>(args.grad_weight) + edges;
  A* grad_edges = static_cast<A*>(args.grad_edges) + edges * kEdgeGradients;
  const Csr csr = args.side(kIncoming);
  RowGradient<A> to_sample[kTaskRows];
  for (int64_t row = begin; row < end; ++row) {
    const A own = static_cast<const A*>(args.own)[nodes + row];
    double mean = own * static_cast<const A*>(args.grad_own)[nodes + row];
    for_each_neighbour(csr, row,
                       [&](int64_t, int64_t edge) { mean += weight[edge] * grad_weight[edge]; });
    to_sample[row - begin] = {A(mean), own};
  }
  chunk.for_each(graph, begin, end, [&] {
    const int count = chunk.padded_count();
    A* grad_logits = chunk.logits;
    for (int at = 0; at < count; at += kLanes<A>) {
      store(grad_logits + at, chunk.sampler.slope(load(chunk.logits + at)));
    }
    for (int n = 0; n < count; ++n) {
      const int32_t edge = chunk.edge[n];
      grad_logits[n] =
          edge < 0 ? 0 : grad_logits[n] * to_sample[chunk.receiver[n] - begin](grad_weight[edge]);
    }
    auto& scores = chunk.scores;
    chunk.mlp.backward({scores[0], scores[1], scores[2]}, grad_logits,
                       reinterpret_cast<A*>(chunk.lane_moments.data()), count);
    for (int n = 0; n < count; ++n) {
      if (chunk.edge[n] < 0) continue;
      A* target = grad_edges + int64_t(chunk.edge[n]) * kEdgeGradients;
      for (int c = 0; c < kScores; ++c) target[c] = scores[c][n];
      target[kScores] = grad_logits[n];
    }
  });
}

// The gradient of these rows of query (on the incoming side) or of key (on the outgoing side). One
// vector of each score's factors goes at a time.
template <class A>
void gather_rows(const TadgSparseEdgesBackwardArgs& args, int side, int64_t graph, int64_t begin,
                 int64_t end) {
  const int64_t rank = args.rank(), offset = graph * args.nodes * rank;
  const A* factors = static_cast<const A*>(side == kIncoming ? args.key : args.query) + offset;
  A* out = static_cast<A*>(side == kIncoming ? args.grad_query : args.grad_key) + offset;
  const A* grads = static_cast<const A*>(args.grad_edges) + graph * args.capacity * kEdgeGradients;
  const Csr csr = args.side(side);
  for (int64_t at = 0; at < std::max({args.rank0, args.rank1, args.rank2}); at += kLanes<A>) {
    Span<false> spans[kScores];
    for (int c = 0; c < kScores; ++c) {
      const int64_t first = args.first_factor(c) + at, left = args.first_factor(c + 1) - first;
      spans[c] = {left > 0 ? first : 0, int(std::clamp<int64_t>(left, 0, kLanes<A>))};
    }
    for (int64_t row = begin; row < end; ++row) {
      if (at == 0 && row + 1 < end && outgrows_cache<A>(args)) {
        for_each_neighbour(csr, row + 1,
                           [&](int64_t other, int64_t edge) __attribute__((always_inline)) {
                             prefetch(factors + other * rank, rank);
                             __builtin_prefetch(grads + edge * kEdgeGradients);
                           });
      }
      Vec<A> sums[kScores] = {};
      for_each_neighbour(csr, row, [&](int64_t other, int64_t edge) __attribute__((always_inline)) {
        STG_UNROLL
        for (int c = 0; c < kScores; ++c) {
          sums[c] += grads[edge * kEdgeGradients + c] * spans[c].read(factors + other * rank);
        }
      });
      STG_UNROLL
      for (int c = 0; c < kScores; ++c) spans[c].write(out + row * rank, sums[c]);
    }
  }
}

}  // namespace

void tadg_sparse_edges(const TadgSparseEdgesArgs& args, const Context& context) {
  const int64_t tasks = ceil_div(args.nodes, kTaskRows);
  if (tasks == 0) return;
  dispatch_wide_dtype(args.dtype, [&](auto tag) {
    using A = decltype(tag);
    const auto run_task = [&](Chunk<A>& chunk, int64_t task) {
      const int64_t begin = task % tasks * kTaskRows;
      forward_rows(chunk, task / tasks, begin, std::min(begin + kTaskRows, args.nodes));
    };
    for_each_task<Chunk<A>>(args, context, args.batch * tasks, args.capacity / tasks, run_task);
  });
}

void tadg_sparse_edges_backward(const TadgSparseEdgesBackwardArgs& args, const Context& context) {
  const int64_t shares = args.batch * args.splits, edges = args.capacity / args.splits;
  dispatch_wide_dtype(args.dtype, [&](auto tag) {
    using A = decltype(tag);
    // Calls body(graph, begin, end) on a share's rows, a few at a time so that they stay in cache.
    const auto for_rows = [&](int64_t share, const auto& body) {
      const int64_t split = share % args.splits, last = args.first_row(split + 1);
      for (int64_t begin = args.first_row(split); begin < last; begin += kTaskRows) {
        body(share / args.splits, begin, std::min(begin + kTaskRows, last));
      }
    };
    for_each_task<Chunk<A>>(args, context, shares, edges, [&](Chunk<A>& chunk, int64_t share) {
      const int64_t slot = share % args.splits * args.batch + share / args.splits;
      for_rows(share, [&](auto... rows) {
        backward_rows(args, chunk, rows...);
        gather_rows<A>(args, kIncoming, rows...);
        chunk.mlp.collect_moments(reinterpret_cast<A*>(chunk.lane_moments.data()),
                                  static_cast<A*>(args.moments) + slot * args.hidden * kMoments);
      });
    });
    parallel_for(context, shares, 4096 / (edges + 1), [&](int64_t begin, int64_t end, int) {
      for (int64_t share = begin; share < end; ++share) {
        for_rows(share, [&](auto... rows) { gather_rows<A>(args, kOutgoing, rows...); });
      }
    });
  });
}

}  // namespace stg::STG_ISA
