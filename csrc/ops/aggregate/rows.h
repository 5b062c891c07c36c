// Splitting a graph's rows over CPU threads by their entries, so that hubs do not unbalance them.
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "ops/aggregate/args.h"

// GCC keeps an array of vectors in registers only if the loops over it are unrolled early.
#define STG_EACH(index, count) \
  _Pragma("GCC unroll 16") for (int index = 0; index < (count); ++index)
#define STG_INLINE_LAMBDA __attribute__((always_inline))
#define STG_NOINLINE __attribute__((noinline))

namespace stg::STG_ISA {

// Calls body(copy, begin, end) on ranges of nodes that cover `copies` copies of the graph, whose
// rows are those of the two given sides (or one side twice). An entry costs `vectors` loads.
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
  parallel_for(context, copies * total, 40000 / (vectors + 2),
               [&](int64_t begin, int64_t end, int) {
                 for (int64_t copy = begin / total; copy * total < end; ++copy) {
                   const int64_t from = begin - copy * total, to = end - copy * total;
                   body(copy, from <= 0 ? 0 : row_at(from), to >= total ? a.nodes : row_at(to));
                 }
               });
}

}  // namespace stg::STG_ISA
