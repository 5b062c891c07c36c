// How the CUDA kernels share out the work, and where they keep things in their scratch memory.
#pragma once

#include <algorithm>

#include "ops/rwr/sweep.h"

namespace stg::walk {

constexpr int kMaxThreads = 512;
constexpr int kWideRowBytes = 32;    // one memory sector
constexpr int kControlBytes = 1024;  // room for a panel's Control

struct Layout {
  bool resident;     // each block solves whole panels, with all their sweeps in one launch
  bool wide;         // a row fills a sector; otherwise a panel is one query
  int threads;       // in a block
  int graph_blocks;  // that measure the graph
  int row_blocks;    // that share the rows of a panel
  int64_t panels;    // in all
  int64_t slots;     // panels in flight
  // Offsets in bytes. The graph's facts come first: the totals, then those of each block.
  int64_t entries, first_slot, slot_bytes, bytes;
  int64_t sums, flags, vectors;  // within a slot, which starts with its Control

  Layout(int64_t nodes, int64_t capacity, int64_t queries, int64_t element) {
    constexpr int64_t kBudget = int64_t{1} << 29, kBlocksAtOnce = 1024;
    // One block is too slow for a middling graph unless there are queries for all the others too.
    resident = nodes + capacity <= 1 << 16 || (nodes <= 1 << 14 && queries >= 64);
    wide = queries > (resident ? 256 : 2);
    const int64_t row = wide ? kWideRowBytes : element;
    panels = ceil_div(queries, row / element);
    threads = std::clamp<int64_t>(ceil_div(nodes, 32) * 32, 32, kMaxThreads);
    graph_blocks = std::clamp<int64_t>(ceil_div(8 * nodes, threads), 1, kBlocksAtOnce);
    row_blocks = resident ? 1 : std::clamp<int64_t>(ceil_div(nodes, threads), 1, kBlocksAtOnce / 2);

    const auto after = [](int64_t offset, int64_t size) {
      return offset + ceil_div(size, 128) * 128;
    };
    sums = kControlBytes;
    flags = after(sums, row_blocks * 2 * row);
    vectors = after(flags, nodes);
    slot_bytes = after(vectors, 4 * nodes * row);
    slots = std::min({panels, kBlocksAtOnce, std::max<int64_t>(1, kBudget / slot_bytes)});
    entries = after(0, (1 + graph_blocks) * sizeof(GraphFacts));
    first_slot = after(entries, capacity * 2 * element);
    bytes = first_slot + slots * slot_bytes;
  }
};

}  // namespace stg::walk
