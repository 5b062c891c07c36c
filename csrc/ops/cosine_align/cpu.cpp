// Parallel over the batch and its graphs, or over the rows of one when those are few.
//
// One group's candidates are normalised and transposed into a panel. The other group's nodes pass
// it as rows, and each tile of cosines lives in registers only, where it updates the best match of
// its rows and of its columns. Every cosine is summed in channel order, so its bits do not depend
// on where it falls in a tile: equal vectors tie exactly, and other nodes cannot change a result.
#include "cpu/pages.h"
#include "ops/cosine_align/args.h"
#include "ops/cosine_align/formulas.h"
#include "ops/cosine_align/rows.h"

namespace stg::STG_ISA {
namespace {

using namespace cosine;
using namespace cosine_rows;

constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr int kChunkRows = 8 * kTileRows;  // these and one tile of the panel stay in the L1 cache

// In each lane, the largest cosine so far, and the place in a list of the node that gave it.
template <class A>
struct Best {
  using Place = std::conditional_t<sizeof(A) == 4, int32_t, int64_t>;
  Vec<A> cosine;
  Vec<Place> place;

  static STG_INLINE Best none() { return {splat(-kInfinity<A>), splat<Place>(-1)}; }

  // Offers come in ascending order, so that the first of equals stays.
  STG_INLINE void offer(Vec<A> other, Vec<Place> other_place) {
    const auto better = other > cosine;
    cosine = better ? other : cosine;
    place = better ? other_place : place;
  }
};

// The cosines of kTileRows rows with `vectors` vectors of columns. A row's place is that of the
// vector's first column.
template <int vectors, bool mutual, class A>
STG_INLINE void tile(const A* rows, int64_t depth, const Vec<A>* panel, int64_t channels,
                     int32_t first_row, int32_t first_column, Best<A>* row_best,
                     Best<A>* column_best) {
  using Place = typename Best<A>::Place;
  Vec<A> sums[kTileRows][vectors] = {};
  for (int64_t k = 0; k < channels; ++k) {
#pragma GCC unroll 8
    for (int r = 0; r < kTileRows; ++r) {
      const Vec<A> value = splat(rows[r * depth + k]);
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) sums[r][v] += value * panel[k * kTileVectors + v];
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kTileRows; ++r) {
    Best<A> best = row_best[r];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      best.offer(sums[r][v], splat<Place>(first_column + v * kLanes<A>));
    }
    row_best[r] = best;
  }
  if constexpr (mutual) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      Best<A> best = column_best[v];
#pragma GCC unroll 8
      for (int r = 0; r < kTileRows; ++r) best.offer(sums[r][v], splat<Place>(first_row + r));
      column_best[v] = best;
    }
  }
}

// Runs `count` rows, a multiple of kTileRows, past the last `left` vectors of a panel or a full
// tile of them.
template <bool mutual, int vectors = kTileVectors, class A>
void tile_column(int64_t left, const A* rows, int count, int64_t depth, const Vec<A>* panel,
                 int64_t channels, int32_t first_row, int32_t first_column, Best<A>* row_best,
                 Best<A>* column_best, Lookahead (&lookaheads)[2]) {
  if constexpr (vectors > 1) {
    if (left < vectors) {
      return tile_column<mutual, vectors - 1>(left, rows, count, depth, panel, channels, first_row,
                                              first_column, row_best, column_best, lookaheads);
    }
  }
  for (int r = 0; r < count; r += kTileRows) {
    for (Lookahead& lookahead : lookaheads) lookahead.fetch(32 * channels);
    tile<vectors, mutual>(rows + r * depth, depth, panel, channels, first_row + r, first_column,
                          row_best + r, column_best);
  }
}

// Nodes in ascending order.
struct NodeList {
  std::unique_ptr<int32_t[]> nodes;
  int64_t size = 0;
};

template <class T>
class alignas(64) Matcher {
  using A = Acc<T>;
  using Place = typename Best<A>::Place;
  static constexpr int kWidth = kLanes<A>;

 public:
  Matcher(const CosineAlignArgs& args, const Context& context, const std::vector<int32_t>& starts)
      : args_(args),
        starts_(starts),
        context_(context),
        channels_(args.channels),
        depth_(ceil_div(channels_, kWidth) * kWidth),
        max_vectors_(ceil_div(args.nodes, kWidth * kTileVectors) * kTileVectors),
        panel_(buffer<Vec<A>>(max_vectors_ * depth_)),
        chunks_(buffer<Vec<A>>(context.threads * kChunkRows * depth_ / kWidth)),
        column_best_(buffer<Best<A>>(context.threads * max_vectors_)),
        cosine_(buffer<A>(args.nodes)) {
    for (auto& group : lists_) {
      for (NodeList& list : group) list.nodes = buffer<int32_t>(args.nodes);
    }
  }

  void run(int64_t task) {
    const int64_t graphs = starts_.size() - 1, item = task / graphs, first = item * args_.nodes;
    const int32_t from = starts_[task % graphs], to = starts_[task % graphs + 1];
    z_ = static_cast<const T*>(args_.z) + first * channels_;
    index_ = args_.index + first;
    for (int32_t at = from; at < to; ++at) index_[args_.member(at)] = -1;
    if (from == 0) {
      lookaheads_[0] = {static_cast<const T*>(args_.z), item + 1, args_, context_};
      if (args_.fuse) lookaheads_[1] = {static_cast<const T*>(args_.out), item, args_, context_};
    }
    sort_nodes(first, from, to);

    // Either group can be the panel, with the same result. Packing costs about as much as 16 rows.
    const auto cost = [&](int group) {
      return ceil_div(candidates(group).size, kWidth) * (candidates(!group).size + 16);
    };
    const int mutual_group = cost(1) < cost(0);
    for (int group : {0, 1}) {
      const NodeList &columns = candidates(group), &listeners = lists_[!group][false];
      const bool mutual = group == mutual_group && candidates(!group).size > 0;
      if (columns.size == 0 || !(mutual || listeners.size > 0)) continue;
      pack_panel(columns);
      if (mutual) match<true>(candidates(!group), columns);
      match<false>(listeners, columns);
    }

    T* out = static_cast<T*>(args_.out) + first * (args_.fuse ? channels_ : 1);
    parallel_for(context_, to - from, 1024, [&](int64_t begin, int64_t end, int) {
      for (int64_t at = begin; at < end; ++at) write_result(args_.member(from + at), out);
    });
  }

 private:
  const NodeList& candidates(int group) const { return lists_[group][true]; }
  A* chunk(int part) const {
    return reinterpret_cast<A*>(chunks_.get()) + part * kChunkRows * depth_;
  }

  void sort_nodes(int64_t first, int32_t from, int32_t to) {
    // As bytes, since a boolean view of other data can hold more than 0 and 1.
    const auto* observed = reinterpret_cast<const uint8_t*>(args_.observed);
    const auto* eligible = reinterpret_cast<const uint8_t*>(args_.candidates);
    for (int group : {0, 1}) {
      NodeList &listeners = lists_[group][false], &candidates = lists_[group][true];
      int64_t listening = 0, standing = 0;
      for (int32_t at = from; at < to; ++at) {
        const int32_t node = args_.member(at);
        const bool member = (observed[first + node] != 0) == group;
        const bool candidate = !eligible || eligible[first + node] != 0;
        // Writing to both lists and advancing at most one needs no branch.
        listeners.nodes[listening] = candidates.nodes[standing] = node;
        listening += member & !candidate;
        standing += member & candidate;
      }
      listeners.size = listening;
      candidates.size = standing;
    }
  }

  STG_INLINE A square(int64_t node) const {
    Vec<A> sum{};
    for_each_span<A>(0, channels_, [&](auto span) {
      const Vec<A> value = span.read(z_ + node * channels_);
      sum += value * value;
    });
    return reduce_sum(sum);
  }

  // Writes the directions of `count` nodes as rows of depth_. Rows past the list's end fill up a
  // tile: they are NaN, which loses every comparison.
  void normalise(const NodeList& list, int64_t first, int count, A* rows) const {
    const int64_t channels = channels_, depth = depth_;  // a vector store could alias the members
    const int real = int(std::min<int64_t>(count, list.size - first));
    const T* sources[kChunkRows];
    A lengths[kChunkRows];
    for (int r = 0; r < real; ++r) {
      sources[r] = z_ + list.nodes[first + r] * channels;
      lengths[r] = length_of(square(list.nodes[first + r]));
    }
    for (int r = 0; r < real; ++r) {
      // A true division, which gives exactly 1 along an axis; a reciprocal would break such ties.
      for_each_span<A>(0, channels, [&](auto span) {
        store(rows + r * depth + span.at, span.read(sources[r]) / lengths[r]);
      });
    }
    for (int64_t k = 0; k < depth; k += kWidth) {
      for (int r = real; r < count; ++r) {
        store(rows + r * depth + k, splat(std::numeric_limits<A>::quiet_NaN()));
      }
    }
  }

  // The panel is [tiles, depth_, kTileVectors] vectors, with a node in each lane.
  void pack_panel(const NodeList& columns) {
    const int64_t vectors = ceil_div(columns.size, kWidth);
    parallel_for(context_, vectors, 32, [&](int64_t begin, int64_t end, int thread) {
      A* rows = chunk(thread);
      for (int64_t v = begin; v < end; ++v) {
        normalise(columns, v * kWidth, kWidth, rows);
        Vec<A>* target = panel_.get() + (v - v % kTileVectors) * depth_ + v % kTileVectors;
        for (int64_t k = 0; k < depth_; k += kWidth) {
          Vec<A> block[kWidth];
#pragma GCC unroll 16
          for (int i = 0; i < kWidth; ++i) block[i] = load(rows + i * depth_ + k);
          transpose(block);
#pragma GCC unroll 16
          for (int i = 0; i < kWidth; ++i) target[(k + i) * kTileVectors] = block[i];
        }
      }
    });
  }

  // Finds each row's match among the packed columns and, if mutual, each column's among the rows.
  template <bool mutual>
  void match(const NodeList& rows, const NodeList& columns) {
    const int64_t vectors = ceil_div(columns.size, kWidth);
    const int64_t share = ceil_div(rows.size, kChunkRows * context_.threads) * kChunkRows;
    const int64_t parts = share ? ceil_div(rows.size, share) : 0;
    parallel_for(context_, parts, 1, [&](int64_t begin, int64_t end, int) {
      for (int64_t part = begin; part < end; ++part) {
        Best<A>* column_best = column_best_.get() + part * vectors;
        if (mutual) std::fill_n(column_best, vectors, Best<A>::none());
        const int64_t stop = std::min((part + 1) * share, rows.size);
        for (int64_t first = part * share; first < stop; first += kChunkRows) {
          match_chunk<mutual>(rows, first, columns, chunk(part), column_best);
        }
      }
    });
    if (!mutual) return;
    for (int64_t v = 0; v < vectors; ++v) {
      Best<A> best = column_best_[v];
      for (int64_t part = 1; part < parts; ++part) {
        const Best<A>& later = column_best_[part * vectors + v];
        best.offer(later.cosine, later.place);
      }
      for (int lane = 0; lane < std::min<int64_t>(kWidth, columns.size - v * kWidth); ++lane) {
        record(columns.nodes[v * kWidth + lane], best.cosine[lane], rows, best.place[lane]);
      }
    }
  }

  template <bool mutual>
  void match_chunk(const NodeList& rows, int64_t first, const NodeList& columns, A* units,
                   Best<A>* column_best) {
    const int count = int(std::min<int64_t>(kChunkRows, rows.size - first));
    const int padded = ceil_div(count, kTileRows) * kTileRows;
    const int64_t vectors = ceil_div(columns.size, kWidth);
    normalise(rows, first, padded, units);
    Best<A> row_best[kChunkRows];
    std::fill_n(row_best, padded, Best<A>::none());
    for (int64_t v = 0; v < vectors; v += kTileVectors) {
      tile_column<mutual>(vectors - v, units, padded, depth_, panel_.get() + v * depth_, channels_,
                          int32_t(first), int32_t(v * kWidth), row_best, column_best + v,
                          lookaheads_);
    }

    Vec<Place> lanes{};
    for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = lane;
    for (int r = 0; r < count; ++r) {
      const A top = reduce_max(row_best[r].cosine);
      const auto places = row_best[r].cosine == top ? row_best[r].place + lanes : INT32_MAX;
      const Place lowest = reduce(places, [](auto a, auto b) { return a < b ? a : b; });
      record(rows.nodes[first + r], top, columns, lowest);
    }
  }

  STG_INLINE void record(int32_t node, A cosine, const NodeList& others, Place place) {
    if (place < 0) return;
    cosine_[node] = cosine;
    index_[node] = others.nodes[place];
  }

  STG_INLINE void write_result(int64_t node, T* out) const {
    const int64_t match = index_[node];
    const A score = match < 0 ? lone_score(square(node)) : score_of(cosine_[node]);
    if (!args_.fuse) {
      out[node] = T(score);
    } else if (match < 0) {
      std::fill_n(out + node * channels_, channels_, T(score));
    } else {
      const T* source = z_ + match * channels_;
      T* target = out + node * channels_;
      for_each_span<A>(0, channels_,
                       [&](auto span) { span.write(target, score * span.read(source)); });
    }
  }

  const CosineAlignArgs& args_;
  const std::vector<int32_t>& starts_;
  const Context context_;
  const int64_t channels_, depth_, max_vectors_;  // depth_ is channels_ in whole vectors
  std::unique_ptr<Vec<A>[]> panel_;
  std::unique_ptr<Vec<A>[]> chunks_;        // [threads, kChunkRows, depth_] directions
  std::unique_ptr<Best<A>[]> column_best_;  // [threads, vectors]
  std::unique_ptr<A[]> cosine_;             // [nodes] with the match
  NodeList lists_[2][2];                    // [observed][candidate]
  const T* z_ = nullptr;                    // this item's
  int64_t* index_ = nullptr;
  Lookahead lookaheads_[2];  // the next item's z, and this item's fused rows
};

// Where each graph starts among the members, and where the last ends.
std::vector<int32_t> graph_starts(const CosineAlignArgs& args) {
  std::vector<int32_t> starts{0};
  for (int64_t at = 1; args.graph && at < args.nodes; ++at) {
    if (args.graph[args.member(at)] != args.graph[args.member(at - 1)]) starts.push_back(at);
  }
  starts.push_back(args.nodes);
  return starts;
}

}  // namespace

void cosine_align(const CosineAlignArgs& args, const Context& context) {
  const std::vector<int32_t> starts = graph_starts(args);
  const int64_t graphs = starts.size() - 1, size = args.nodes / graphs;
  const double nanoseconds = size * (10 + size * (args.channels + 8.0) / 400);
  dispatch_dtype(args.dtype, [&](auto tag) {
    if (args.fuse) {
      prefer_huge_pages(args.out, args.batch * args.nodes * args.channels * sizeof tag);
    }
    for_each_item<Matcher<decltype(tag)>>(args, context, args.batch * graphs, nanoseconds, starts);
  });
}

}  // namespace stg::STG_ISA
