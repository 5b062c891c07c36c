// The CPU's inner loops, which are all that is compiled once for each width of row.
#pragma once

#include "cpu/simd.h"
#include "ops/rwr/band.h"

namespace stg::STG_ISA {
namespace {

// Values of T, seen from here as whole rows.
template <class Row, class T>
walk::Vectors<Row> as_rows(const walk::Vectors<T>& vectors) {
  const auto rows = [](T* values) { return reinterpret_cast<Row*>(values); };
  return {{rows(vectors.state[0]), rows(vectors.state[1])},
          rows(vectors.seed),
          rows(vectors.onward),
          vectors.flags};
}

template <class Row, class T>
void start_rows(const RwrArgs& args, const Region<T>& region, const walk::Vectors<T>& vectors) {
  const walk::Vectors<Row> rows = as_rows<Row>(vectors);
  for (int32_t row = 0; row < region.size; ++row) {
    rows.start_row(args, row, args.degree[region.node_of[row]]);
  }
}

template <class Row, class Entry>
STG_INLINE Row sum_terms(const walk::Sweep<Row>& sweep, const Entry* entry, const Entry* end) {
  Row even{}, odd{};
  for (; end - entry >= 2; entry += 2) {
    asm("" : "+r"(entry));  // stops the compiler from vectorising across edges, which is slower
    even = even + sweep.term(entry[0]);
    odd = odd + sweep.term(entry[1]);
  }
  if (entry != end) even = even + sweep.term(*entry);
  return even + odd;
}

// Sweeps the rows from `first` to `last`. `sums` receives their change, then their mass.
template <class Row, bool adjoint, class T>
void sweep_rows(const Region<T>& region, const walk::Vectors<T>& vectors, const walk::Step& step,
                const T* gain, int64_t first, int64_t last, T* sums) {
  constexpr int kPiece = 16;
  walk::Sweep<Row> sweep(as_rows<Row>(vectors), step, *reinterpret_cast<const Row*>(gain));
  const int32_t* const start = region.start.get();
  const walk::Entry<T>* const entries = region.entries.get();
  for (int64_t row = first; row < last; ++row) {
    const walk::Entry<T>* entry = entries + start[row];
    const walk::Entry<T>* const end = entries + start[row + 1];
    walk::CarefulSum<Row> x;
    if (__builtin_expect(end - entry <= walk::kLongRow, true)) {
      x.sum = sum_terms(sweep, entry, end);
    } else {
      for (; end - entry > kPiece; entry += kPiece) x.add(sum_terms(sweep, entry, entry + kPiece));
      x.add(sum_terms(sweep, entry, end));
    }
    adjoint ? sweep.adjoint(row, x.sum) : sweep.forward(row, x.sum);
  }
  reinterpret_cast<Row*>(sums)[0] = sweep.change;
  reinterpret_cast<Row*>(sums)[1] = sweep.mass.sum;
}

// `mass` receives the sum of the rows.
template <class Row, class T>
void solve_rows(const BandFactors<T>& factors, T* rows, T* mass) {
  *reinterpret_cast<Row*>(mass) = factors.solve(reinterpret_cast<Row*>(rows));
}

template <class T>
struct RowLoops {
  static constexpr int kMaxWidth = 4 * kLanes<T>;

  int width;  // queries in a row
  decltype(&start_rows<walk::Lanes<T, T, 1>, T>) start;
  decltype(&sweep_rows<walk::Lanes<T, T, 1>, false, T>) forward, adjoint;
  decltype(&solve_rows<walk::Lanes<T, T, 1>, T>) solve;

  // For rows of `count` values of V, which is T or a vector of T.
  template <class V, int count>
  static RowLoops of() {
    using Row = walk::Lanes<T, V, count>;
    return {Row::kWidth, start_rows<Row, T>, sweep_rows<Row, false, T>, sweep_rows<Row, true, T>,
            solve_rows<Row, T>};
  }
};

}  // namespace
}  // namespace stg::STG_ISA
