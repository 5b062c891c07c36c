// What the CPU kernels share: fetching ahead, and dealing out the batch.
#pragma once

#include <memory>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "cpu/span.h"

namespace stg::STG_ISA::cosine_rows {

// Fetches an item into the cache a little at a time, behind other arithmetic. Its rows are first
// read out of order or in a burst, and either would leave the processor waiting.
class Lookahead {
 public:
  Lookahead() = default;
  // `data` is [batch, nodes, channels]. Empty past the batch, and where threads share an item.
  template <class T, class Args>
  Lookahead(const T* data, int64_t item, const Args& args, const Context& context) {
    const int64_t size = args.nodes * args.channels;
    if (item == args.batch || context.threads > 1) return;
    next_ = reinterpret_cast<const char*>(data + item * size);
    left_ = std::min<int64_t>(size * sizeof(T), kMaxBytes);
  }

  STG_INLINE void fetch(int64_t bytes) {
    if (left_ == 0) return;
    bytes = std::min(bytes, left_);
    for (int64_t offset = 0; offset < bytes; offset += 64) __builtin_prefetch(next_ + offset, 0, 2);
    next_ += bytes;
    left_ -= bytes;
  }

 private:
  static constexpr int64_t kMaxBytes = 256 << 10;
  const char* next_ = nullptr;
  int64_t left_ = 0;
};

// Uninitialised, so that a part which is never used costs nothing.
template <class T>
std::unique_ptr<T[]> buffer(int64_t count) {
  return std::unique_ptr<T[]>(new T[count]);
}

// Calls Worker(args, context, shared...).run(item) for each item, where an item takes about
// `nanoseconds`. Threads take whole items, unless there are too few and those are large enough to
// be shared out by the worker itself.
template <class Worker, class Args, class... Shared>
void for_each_item(const Args& args, const Context& context, int64_t items, double nanoseconds,
                   const Shared&... shared) {
  if (items == 0 || args.nodes == 0) return;
  const bool share_items = items < 4 * context.threads && nanoseconds > 1e5;
  const int64_t grain = int64_t(1e4 / nanoseconds) + 1;
  const Context alone{1, nullptr};
  const Context& outer = share_items || items <= grain ? alone : context;

  std::vector<Worker> workers;
  workers.reserve(outer.threads);
  for (int i = 0; i < outer.threads; ++i) {
    workers.emplace_back(args, share_items ? context : alone, shared...);
  }
  parallel_for(outer, items, grain, [&](int64_t begin, int64_t end, int thread) {
    for (int64_t item = begin; item < end; ++item) workers[thread].run(item);
  });
}

}  // namespace stg::STG_ISA::cosine_rows
