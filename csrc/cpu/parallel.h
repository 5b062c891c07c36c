// Splitting a loop over threads.
#pragma once

#include <algorithm>

#include "common/kernel.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace stg {

// Calls body(begin, end, thread) on pieces that cover [0, count), where thread < context.threads
// can index per-thread scratch. A piece starts at a multiple of grain, the least work that is worth
// a thread (about 10 us). The pieces depend on the thread count, so results must not depend on
// them. The body must not throw.
template <class Body>
void parallel_for(const Context& context, int64_t count, int64_t grain, const Body& body) {
  if (count <= 0) return;
#ifdef _OPENMP
  grain = std::max<int64_t>(grain, 1);
  // With one thread no parallel region is entered: a forked worker would hang in it.
  if (context.threads > 1 && count > grain) {
    const int64_t piece = grain * ceil_div(ceil_div(count, grain), 8 * int64_t(context.threads));
#pragma omp parallel for schedule(dynamic) num_threads(context.threads)
    for (int64_t begin = 0; begin < count; begin += piece) {
      body(begin, std::min(begin + piece, count), omp_get_thread_num());
    }
    return;
  }
#endif
  body(int64_t{0}, count, 0);
}

// The same in at most one piece a thread, and the same piece at each call: for evenly spread work
// that is quicker while its data stay in one core's cache.
template <class Body>
void parallel_shares(const Context& context, int64_t count, int64_t grain, const Body& body) {
  if (count <= 0) return;
#ifdef _OPENMP
  if (context.threads > 1 && count > std::max<int64_t>(grain, 1)) {
    const int64_t piece = std::max(grain, ceil_div(count, context.threads));
#pragma omp parallel for schedule(static) num_threads(context.threads)
    for (int64_t begin = 0; begin < count; begin += piece) {
      body(begin, std::min(begin + piece, count), omp_get_thread_num());
    }
    return;
  }
#endif
  body(int64_t{0}, count, 0);
}

}  // namespace stg
