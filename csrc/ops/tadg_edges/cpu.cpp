// Parallel over tiles of rows (forward) or shares of tiles (backward); SIMD along the rows. A
// tile's scores and logits stay in cache, and the hidden layer in registers. Backward recomputes
// them.
#include <vector>

#include "cpu/pages.h"
#include "ops/gumbel_sigmoid/rows.h"
#include "ops/tadg_edges/args.h"
#include "ops/tadg_edges/mlp.h"
#include "ops/tadg_edges/product.h"

namespace stg::STG_ISA {
namespace {

constexpr int kTileRows = 16;

int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

// Aligned, zeroed storage. Its padding stays zero, and so adds nothing to any product.
template <class A>
struct Matrix : Padded<A> {
  std::vector<Vec<A>> storage;

  Matrix(int64_t rows, int64_t columns) : storage(rows * columns / kLanes<A> + 1) {
    this->data = reinterpret_cast<A*>(storage.data());
    this->stride = columns;
  }
  Matrix(Matrix&&) = default;
  void clear() { std::fill(storage.begin(), storage.end(), Vec<A>{}); }
};

// Where each score's factors lie in a row of query or key, as given and padded to whole vectors.
template <class A>
struct Factors {
  int64_t given[kScores + 1] = {}, padded[kScores + 1] = {};

  Factors(int64_t rank0, int64_t rank1, int64_t rank2) {
    const int64_t ranks[kScores] = {rank0, rank1, rank2};
    for (int c = 0; c < kScores; ++c) {
      given[c + 1] = given[c] + ranks[c];
      padded[c + 1] = padded[c] + round_up(ranks[c], kLanes<A>);
    }
  }
  int64_t rank(int c) const { return given[c + 1] - given[c]; }
  int64_t padded_rank(int c) const { return padded[c + 1] - padded[c]; }

  void pad(const A* source, int64_t rows, Padded<A> target) const {
    for (int64_t row = 0; row < rows; ++row, source += given[kScores]) {
      for (int c = 0; c < kScores; ++c) copy(source + given[c], rank(c), target[row] + padded[c]);
    }
  }
  void unpad(Padded<A> source, int64_t rows, A* target) const {
    for (int64_t row = 0; row < rows; ++row, target += given[kScores]) {
      for (int c = 0; c < kScores; ++c) copy(source[row] + padded[c], rank(c), target + given[c]);
    }
  }
  static void copy(const A* source, int64_t count, A* target) {
    for_each_span<A>(0, count, [&](auto span) { span.write(target, span.read(source)); });
  }
};

// One thread's memory for the logits of kTileRows rows of one graph.
template <class A>
struct Tile {
  const A *all_queries, *all_keys, *all_units, *prior;
  int64_t nodes, width, rank;
  Factors<A> factors;
  Mlp<A> mlp;
  Matrix<A> keys_by_factor, queries, logits, scores[kScores];
  int64_t graph = -1, first_row = 0, rows = 0;

  template <class Args>
  explicit Tile(const Args& args)
      : all_queries(static_cast<const A*>(args.query)),
        all_keys(static_cast<const A*>(args.key)),
        all_units(static_cast<const A*>(args.units)),
        prior(static_cast<const A*>(args.prior)),
        nodes(args.nodes),
        width(round_up(nodes, std::max(kLanes<A>, kProductRows))),
        rank(args.rank0 + args.rank1 + args.rank2),
        factors(args.rank0, args.rank1, args.rank2),
        mlp(args.hidden),
        keys_by_factor(rank, width),
        queries(kTileRows, factors.padded[kScores]),
        logits(kTileRows, width),
        scores{{kTileRows, width}, {kTileRows, width}, {kTileRows, width}} {}

  const A* keys() const { return all_keys + graph * nodes * rank; }
  int64_t padded_rows() const { return round_up(rows, kProductRows); }
  Row row(int64_t i) const {
    return {(graph * nodes + first_row + i) * nodes, nodes, first_row + i};
  }

  void select_graph(int64_t index) {
    if (index == graph) return;
    graph = index;
    mlp.select_graph(all_units, graph);
    for (int64_t node = 0; node < nodes; node += kLanes<A>) {
      for_each_span<A>(0, rank, [&](auto span) {
        Vec<A> block[kLanes<A>];
        STG_UNROLL
        for (int i = 0; i < kLanes<A>; ++i) {
          block[i] = node + i < nodes ? span.read(keys() + (node + i) * rank) : Vec<A>{};
        }
        transpose(block);
        for (int r = 0; r < span.count; ++r) store(keys_by_factor[span.at + r] + node, block[r]);
      });
    }
  }

  void compute_logits(int64_t tile) {
    first_row = tile * kTileRows;
    rows = std::min<int64_t>(kTileRows, nodes - first_row);
    if (rows < kTileRows) queries.clear();
    factors.pad(all_queries + (graph * nodes + first_row) * rank, rows, queries);
    for (int c = 0; c < kScores; ++c) {
      product<false>(queries.from_column(factors.padded[c]).scalars(),
                     {keys_by_factor[factors.given[c]], width}, scores[c], padded_rows(),
                     factors.rank(c), width);
    }
    mlp.forward({scores[0].data, scores[1].data, scores[2].data}, logits.data,
                padded_rows() * width);
    for (int64_t i = 0; prior && i < rows; ++i) {
      for_each_span<A>(0, nodes, [&](auto span) {
        store(logits[i] + span.at,
              load(logits[i] + span.at) + span.read(prior + (first_row + i) * nodes));
      });
    }
  }
};

// A Tile that also takes the gradient of its logits, written over them, back to the inputs.
template <class A>
struct GradientTile : Tile<A> {
  using Tile<A>::factors, Tile<A>::logits, Tile<A>::nodes, Tile<A>::rows, Tile<A>::scores;
  using Tile<A>::mlp, Tile<A>::width;

  Matrix<A> padded_keys, grad_keys, grad_queries, lane_moments;

  explicit GradientTile(const TadgEdgesBackwardArgs& args)
      : Tile<A>(args),
        padded_keys(nodes, factors.padded[kScores]),
        grad_keys(width, factors.padded[kScores]),
        grad_queries(kTileRows, factors.padded[kScores]),
        lane_moments(args.hidden, kMoments * kLanes<A>) {}

  void start_share(int64_t graph) {
    this->select_graph(graph);
    factors.pad(this->keys(), nodes, padded_keys);
    grad_keys.clear();
  }

  // Adds to grad_keys and moments, and writes this tile's rows of grad_query.
  void backward(A* grad_query, A* moments) {
    for (int64_t i = 0; i < this->padded_rows(); ++i) {
      std::fill(logits[i] + (i < rows ? nodes : 0), logits[i] + width, A(0));
    }
    mlp.backward({scores[0].data, scores[1].data, scores[2].data}, logits.data, lane_moments.data,
                 this->padded_rows() * width);
    mlp.collect_moments(lane_moments.data, moments);
    for (int c = 0; c < kScores; ++c) {
      const int64_t at = factors.padded[c], columns = factors.padded_rank(c);
      product<false>(scores[c].scalars(), padded_keys.from_column(at), grad_queries.from_column(at),
                     this->padded_rows(), nodes, columns);
      product<true>(scores[c].transposed(), this->queries.from_column(at),
                    grad_keys.from_column(at), width, rows, columns);
    }
    factors.unpad(grad_queries, rows,
                  grad_query + (this->graph * nodes + this->first_row) * this->rank);
  }
};

}  // namespace

void tadg_edges(const TadgEdgesArgs& args, const Context& context) {
  const int64_t tiles = ceil_div(args.nodes, kTileRows);
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    using A = Acc<T>;
    const VectorSampler<A> sampler(args.seed, args.tau, args.hard);
    prefer_huge_pages(args.out, args.batch * args.nodes * args.nodes * sizeof(T));
    const auto run_tile = [&](Tile<A>& tile, int64_t task) {
      tile.select_graph(task / tiles);
      tile.compute_logits(task % tiles);
      for (int64_t i = 0; i < tile.rows; ++i) {
        const Row row = tile.row(i);
        sample_row(sampler, row, tile.logits[i], true, static_cast<T*>(args.out) + row.first);
      }
    };
    for_each_task<Tile<A>>(args, context, args.batch * tiles, kTileRows * args.nodes, run_tile);
  });
}

void tadg_edges_backward(const TadgEdgesBackwardArgs& args, const Context& context) {
  const int64_t nodes = args.nodes, splits = args.splits;
  dispatch_dtype(args.dtype, [&](auto tag) {
    using T = decltype(tag);
    using A = Acc<T>;
    const VectorSampler<A> sampler(args.seed, args.tau, false);
    const auto run_share = [&](GradientTile<A>& tile, int64_t share) {
      tile.start_share(share % args.batch);
      for (int64_t index = share / args.batch; index * kTileRows < nodes; index += splits) {
        tile.compute_logits(index);
        for (int64_t i = 0; i < tile.rows; ++i) {
          const Row row = tile.row(i);
          A* logits = tile.logits[i];
          sample_row_backward(sampler, row, logits,
                              static_cast<const T*>(args.transition) + row.first,
                              static_cast<const T*>(args.grad_out) + row.first, logits);
          if (args.grad_logits)
            std::copy_n(logits, nodes, static_cast<A*>(args.grad_logits) + row.first);
        }
        tile.backward(static_cast<A*>(args.grad_query),
                      static_cast<A*>(args.moments) + share * args.hidden * kMoments);
      }
      tile.factors.unpad(tile.grad_keys, nodes,
                         static_cast<A*>(args.grad_key) + share * nodes * tile.rank);
    };
    for_each_task<GradientTile<A>>(args, context, args.batch * splits, nodes * nodes / splits,
                                   run_share);
  });
}

}  // namespace stg::STG_ISA
