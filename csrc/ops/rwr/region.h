// The part of a graph that the CPU kernel sweeps over, copied into the order that sweeps fastest.
//
// Nodes become rows in breadth-first order. That puts a row's neighbours in the same cache, and,
// when the search starts at a query's seeds, it makes all that k steps can reach a prefix of the
// rows. Each row keeps its edges in their given order, so the layout does not change its sum.
#pragma once

#include <algorithm>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "cpu/simd.h"
#include "ops/rwr/sweep.h"

namespace stg::STG_ISA {
namespace {

constexpr std::align_val_t kCacheLine{64};

struct FreeAligned {
  void operator()(void* memory) const { ::operator delete(memory, kCacheLine); }
};
template <class T>
using Buffer = std::unique_ptr<T[], FreeAligned>;

// Left uninitialised, so that pages which a local walk never touches cost nothing.
template <class T>
Buffer<T> buffer(int64_t count) {
  return Buffer<T>(static_cast<T*>(::operator new(count * sizeof(T), kCacheLine)));
}

template <class T>
class Region {
 public:
  std::vector<int32_t> row_of;  // [nodes], -1 outside the region
  Buffer<int32_t> node_of, start;
  Buffer<walk::Entry<T>> entries;  // row r has those from start[r] to start[r + 1]
  int32_t size = 0;
  bool closed = false;  // no edge leaves it, so it serves for any number of sweeps

  explicit Region(const RwrArgs& args)
      : row_of(args.nodes, -1),
        node_of(buffer<int32_t>(args.nodes + 1)),
        start(buffer<int32_t>(args.nodes + 1)),
        entries(buffer<walk::Entry<T>>(args.capacity + 1)),
        args_(args),
        out_(args.structure, kOutgoing, args.nodes, args.capacity),
        reach_(buffer<int32_t>(args.nodes + 1)) {}

  // Finds the nodes within `hops` of a query's seeds. Gives up, with false, past `limit` nodes.
  bool search(int64_t query, int hops, int64_t limit) {
    clear();
    for (int64_t m = 0; m < args_.width; ++m) {
      const walk::Seed<T> seed(args_, query, m);
      if (seed.weight > 0) size = visit(seed.node, size);
    }
    int32_t next = 0;
    while (levels_ < hops && next < size && size <= limit) {
      const int32_t end = reach_[levels_++] = size;
      while (next < end) expand(out_, next++);
    }
    closed = next == size;
    return size <= limit;
  }

  // Takes in every node. Following edges `both_ways` keeps every edge's ends close in the order.
  void cover(bool both_ways) {
    clear();
    closed = true;
    const Csr in(args_.structure, kIncoming, args_.nodes, args_.capacity);
    for (int32_t root = 0, next = 0; root < args_.nodes; ++root) {
      for (size = visit(root, size); next < size; ++next) {
        expand(out_, next);
        if (both_ways) expand(in, next);
      }
    }
  }

  // Copies the edges between the nodes found. Within each `window` rows, it sorts the rows by
  // length, which lets the processor predict where each ends.
  void build(int32_t window) {
    const Csr csr(args_.structure, args_.gradient ? kOutgoing : kIncoming, args_.nodes,
                  args_.capacity);
    window_ = window;
    for (int32_t row = 0; row < size; row += window) sort(csr, row, std::min(window, size - row));

    int32_t count = start[0] = 0;
    for (int32_t row = 0; row < size; ++row) {
      prefetch_edges(csr, row);
      prefetch_weights(csr, row);
      const int32_t node = node_of[row], first = csr.start(node);
      // The bound on count matters only for a corrupt structure, whose rows may overlap.
      const int32_t length = std::min(csr.start(node + 1) - first, csr.capacity - count);
      for (int32_t k = first; k < first + length; ++k) {
        const int32_t other = csr.node[k];
        if (!csr.in_range(other, csr.edge[k])) continue;
        entries[count] = {row_of[other], walk::coefficient<T>(args_, node, other, csr.edge[k])};
        count += row_of[other] >= 0;
      }
      start[row + 1] = count;
    }
  }

  // The number of leading rows that hold every node within `hops` of the seeds.
  int32_t rows_within(int hops) const {
    return hops < levels_ ? std::min(size, ceil_div(reach_[hops], window_) * window_) : size;
  }

  static constexpr int32_t kMaxWindow = 512;

 private:
  static constexpr int32_t kAhead = 6;  // rows

  void clear() {
    for (int32_t row = 0; row < size; ++row) row_of[node_of[row]] = -1;
    size = levels_ = 0;
  }

  // Without a branch, which would be mispredicted. Rows get their numbers when they are sorted.
  // Returns how many nodes are now found.
  int32_t visit(int32_t node, int32_t found) {
    node_of[found] = node;
    return found + (std::exchange(row_of[node], 0) < 0);
  }

  // The order jumps all over the graph's arrays, so what later rows need is fetched in stages.
  STG_INLINE void prefetch_edges(const Csr& csr, int32_t row) const {
    if (size - row > 4 * kAhead) __builtin_prefetch(csr.ptr + node_of[row + 4 * kAhead]);
    if (size - row <= 2 * kAhead) return;
    const int32_t node = node_of[row + 2 * kAhead];
    for (const int32_t* list : {csr.node, csr.edge}) {
      __builtin_prefetch(list + csr.start(node));
      __builtin_prefetch(list + csr.start(node + 1));
    }
  }

  STG_INLINE void prefetch_weights(const Csr& csr, int32_t row) const {
    if (size - row <= kAhead) return;
    const int32_t first = csr.start(node_of[row + kAhead]);
    if (first == csr.capacity || !csr.in_range(0, csr.edge[first])) return;
    __builtin_prefetch(static_cast<const T*>(args_.weight) + csr.edge[first]);
  }

  // `csr` and `found` are copies, which stay in registers.
  void expand(const Csr csr, int32_t row) {
    prefetch_edges(csr, row);
    int32_t found = size;
    for (int32_t k = csr.start(node_of[row]), end = csr.start(node_of[row] + 1); k < end; ++k) {
      if (csr.in_range(csr.node[k], csr.edge[k])) found = visit(csr.node[k], found);
    }
    size = found;
  }

  void sort(const Csr& csr, int32_t first, int32_t count) {
    int32_t nodes[kMaxWindow], lengths[kMaxWindow], place[walk::kLongRow + 2] = {};
    for (int32_t i = 0; i < count; ++i) {
      const int32_t node = nodes[i] = node_of[first + i];
      lengths[i] = std::clamp(csr.start(node + 1) - csr.start(node), 0, walk::kLongRow);
      ++place[lengths[i] + 1];
    }
    for (int length = 0; length < walk::kLongRow; ++length) place[length + 1] += place[length];
    for (int32_t i = 0; i < count; ++i) {
      const int32_t row = row_of[nodes[i]] = first + place[lengths[i]]++;
      node_of[row] = nodes[i];
    }
  }

  const RwrArgs& args_;
  Csr out_;
  Buffer<int32_t> reach_;  // [levels_] the nodes found within so many hops
  int32_t levels_ = 0, window_ = 1;
};

}  // namespace
}  // namespace stg::STG_ISA
