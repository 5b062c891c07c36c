// Solving by LU factors, for many queries on a small graph.
//
// Breadth-first order keeps the factors of a spatial graph in a narrow band. The matrix is I less
// the region's coefficients, whose columns sum to under 1, so it needs no pivoting, and the factors
// keep their signs: a solve only adds positive terms, and what cannot be reached stays exactly 0.
#pragma once

#include "cpu/simd.h"
#include "ops/rwr/region.h"

namespace stg::STG_ISA {
namespace {

template <class T>
class BandFactors {
 public:
  // Row i spans the columns from first[i] to end[i], which are whole vectors apart.
  explicit BandFactors(const Region<T>& region)
      : region_(region), first_(region.size), end_(region.size), offset_(region.size + 1) {
    int32_t reach = 0;
    for (int32_t i = 0; i < region.size; ++i) {
      first_[i] = i;
      reach = std::max(reach, i);
      for (int32_t k = region.start[i]; k < region.start[i + 1]; ++k) {
        first_[i] = std::min(first_[i], region.entries[k].row);
        reach = std::max(reach, region.entries[k].row);
      }
      end_[i] = reach + 1;
      offset_[i + 1] = offset_[i] + ceil_div(end_[i], kWidth) * kWidth - round_down(first_[i]);
      elimination_cycles_ += (i - first_[i]) * (kStepCycles + (reach - i) / kWidth);
    }
  }

  // Whether factors and solves take less time than the sweeps would.
  bool pays(int64_t queries, int64_t max_steps) const {
    const int64_t vectors = ceil_div(queries, kWidth), size = region_.size;
    const int64_t sweep = region_.start[size] + kRowCycles * size;
    return elimination_cycles_ + vectors * offset_[size] <
           vectors * std::min(kUsualSweeps, max_steps) * sweep / 2;
  }

  // Leaves minus the factors off the diagonal, and the reciprocal pivots on it.
  void factorise() {
    values_.assign(offset_[region_.size], 0);
    for (int32_t i = 0; i < region_.size; ++i) {
      T* own = row(i);
      for (int32_t k = region_.start[i]; k < region_.start[i + 1]; ++k) {
        own[region_.entries[k].row] += region_.entries[k].coefficient;
      }
      for (int32_t k = first_[i]; k < i; ++k) {
        if (own[k] == 0) continue;
        const T* earlier = row(k);
        const T factor = own[k] * earlier[k];
        // Whole vectors in fixed places, so that each load can take the last store's value.
        const int32_t start = round_down(k);
        const Vec<T> old = load(own + start), lane = lane_numbers<T>();
        const Vec<T> head = lane == T(k - start) ? splat(factor) : old;
        store(own + start, lane > T(k - start) ? old + factor * load(earlier + start) : head);
        for (int32_t c = start + kWidth; c < end_[k]; c += kWidth) {
          store(own + c, load(own + c) + factor * load(earlier + c));
        }
      }
      own[i] = 1 / (1 - own[i]);
    }
  }

  // Solves in place, and returns the sum of the rows.
  template <class Row>
  Row solve(Row* x) const {
    const auto dot = [&](int32_t i, int32_t from, int32_t to) {
      const T* own = row(i);
      Row even{}, odd{};
      for (; from + 2 <= to; from += 2) {
        asm("" : "+r"(from));  // stops the compiler from vectorising across columns
        even = even + x[from] * own[from];
        odd = odd + x[from + 1] * own[from + 1];
      }
      if (from < to) even = even + x[from] * own[from];
      return even + odd + x[i];
    };
    for (int32_t i = 0; i < region_.size; ++i) x[i] = dot(i, first_[i], i);
    walk::CarefulSum<Row> mass;
    for (int32_t i = region_.size - 1; i >= 0; --i) {
      x[i] = dot(i, i + 1, end_[i]) * row(i)[i];
      mass.add(x[i]);
    }
    return mass.sum;
  }

 private:
  static constexpr int32_t kWidth = kLanes<T>;
  static constexpr int64_t kStepCycles = 24, kRowCycles = 6, kUsualSweeps = 48;

  static int32_t round_down(int32_t column) { return column - column % kWidth; }
  // Indexed by column.
  const T* row(int32_t i) const { return values_.data() + offset_[i] - round_down(first_[i]); }
  T* row(int32_t i) { return values_.data() + offset_[i] - round_down(first_[i]); }

  const Region<T>& region_;
  std::vector<int32_t> first_, end_;
  std::vector<int64_t> offset_;
  std::vector<T> values_;
  int64_t elimination_cycles_ = 0;
};

}  // namespace
}  // namespace stg::STG_ISA
