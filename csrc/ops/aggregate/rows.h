// Walking a graph's rows on the CPU, and splitting them over threads.
#pragma once

#include <memory>
#include <utility>

#include "common/unroll.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "ops/aggregate/args.h"

// GCC keeps an array of vectors in registers only if the loops over it are unrolled early.
#define STG_EACH(index, count) STG_UNROLL for (int index = 0; index < (count); ++index)
#define STG_INLINE_LAMBDA __attribute__((always_inline))
#define STG_NOINLINE __attribute__((noinline))

namespace stg::STG_ISA {

constexpr int kLineBytes = 64;

// A vector that `new` aligns.
template <class A>
struct alignas(kVectorBytes) Cell {
  Vec<A> value;
};

// Hides where a pointer came from, or GCC works out each address near it from scratch.
template <class T>
STG_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// Calls body(copy, begin, end, thread) on ranges of nodes that cover `copies` copies of the graph,
// whose rows are those of the two given sides (or one side twice). The ranges hold equal numbers of
// entries, so that hubs do not unbalance them. An entry costs `vectors` loads.
template <class Body>
void parallel_rows(const Context& context, const Csr& a, const Csr& b, int64_t copies,
                   int64_t vectors, const Body& body) {
  const auto cost_before = [&](int64_t row) { return 4 * row + a.start(row) + b.start(row); };
  const auto row_at = [&](int64_t cost) {
    int64_t low = 0, high = a.nodes;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (cost_before(middle) < cost)
        low = middle + 1;
      else
        high = middle;
    }
    return low;
  };
  const int64_t total = cost_before(a.nodes);
  parallel_shares(
      context, copies * total, 40000 / (vectors + 2), [&](int64_t begin, int64_t end, int thread) {
        for (int64_t copy = begin / total; copy * total < end; ++copy) {
          const int64_t from = begin - copy * total, to = end - copy * total;
          body(copy, from <= 0 ? 0 : row_at(from), to >= total ? a.nodes : row_at(to), thread);
        }
      });
}

// The nodes outside this range send nothing.
struct SenderRange {
  int64_t first = 0, last;
  bool are_few = false;  // as sensors among places

  explicit SenderRange(const AggregateArgs& args) : last(args.nodes) {
    if (args.sides == 2) return;
    const Csr csr = args.receivers(0);
    while (first < last && csr.start(first + 1) == 0) ++first;
    while (first < last && csr.start(last - 1) == csr.start(args.nodes)) --last;
    are_few = args.nodes >= 64 * (last - first + 64);
  }
};

// The rows that carry the gradient back to x, with their weights copied into row order: looked up
// by edge, they would miss the cache again for each batch row. Without a mask the scale is the same
// for every batch row, and is multiplied in. For a single batch row nothing is copied.
template <class A>
class Receivers {
 public:
  Receivers(const AggregateArgs& args, const Context& context)
      : lists{args.receivers(0), args.receivers(args.sides - 1)},
        weight(static_cast<const A*>(args.weight)),
        scale(args.mask ? nullptr : static_cast<const A*>(args.scale)),
        sides(args.sides),
        copies(args.batch > 1 ? new A[args.sides * args.capacity] : nullptr) {
    for (int64_t side = 0; copies && side < sides; ++side) {
      const Csr csr = lists[side];
      A* target = copies.get() + side * args.capacity;
      parallel_shares(context, args.capacity, 1 << 14, [&](int64_t begin, int64_t end, int) {
        for (int64_t k = begin; k < end; ++k) {
          const int32_t i = csr.node[k], edge = csr.edge[k];
          target[k] = csr.in_range(i, edge) ? look_up(side, i, edge) : 0;
        }
      });
    }
  }

  // Calls visit(receiver, weight) for the edges from a node that count.
  template <class Visit>
  STG_INLINE void for_each(int64_t side, int64_t row, const Visit& visit) const {
    const Csr csr = lists[side];
    if (!copies) {
      return for_each_neighbour(csr, row, [&](int64_t i, int64_t edge) STG_INLINE_LAMBDA {
        visit(i, look_up(side, i, edge));
      });
    }
    const A* copy = copies.get() + side * csr.capacity;
    for (int64_t k = csr.start(row), end = csr.start(row + 1); k < end; ++k) {
      const uint32_t i = csr.node[k];
      if (__builtin_expect(i < uint32_t(csr.nodes) && i != row, 1)) visit(int64_t(i), copy[k]);
    }
  }

 private:
  STG_INLINE A look_up(int64_t side, int64_t receiver, int64_t edge) const {
    return scale ? weight[edge] * scale[receiver * sides + side] : weight[edge];
  }

  const Csr lists[2];
  const A *const weight, *const scale;
  const int64_t sides;
  const std::unique_ptr<A[]> copies;
};

}  // namespace stg::STG_ISA
