// Runs of channels that stay in registers, for the CPU kernels for many channels.
#pragma once

#include "ops/aggregate/rows.h"

namespace stg::STG_ISA::wide {

// The channels that one load brings. For bfloat16 they fill two vectors, of the even and of the odd
// ones, which takes no shuffle either way.
template <class T>
struct Word {
  static constexpr bool kPaired = std::is_same_v<T, BFloat16>;
  static constexpr int kVectors = kPaired ? 2 : 1, kChannels = kVectors * kLanes<Acc<T>>;
  using Bits = Vec<uint32_t>;

  static STG_INLINE Vec<Acc<T>> read(const T* source, int count, int part) {
    if constexpr (kPaired) {
      const auto* halves = reinterpret_cast<const uint16_t*>(source);
      const Bits bits = Bits(count == kChannels ? load(halves) : load_partial(halves, count));
      return Vec<float>(part ? bits & 0xffff0000 : bits << 16);
    } else {
      return count == kChannels ? load(source) : load_partial(source, count);
    }
  }

  static STG_INLINE void write(T* target, int count, const Vec<Acc<T>>* parts) {
    if constexpr (kPaired) {
      const Bits bits = bfloat16_bits(parts[0]) | bfloat16_bits(parts[1]) << 16;
      store_partial(reinterpret_cast<uint16_t*>(target), Vec<uint16_t>(bits), count);
    } else {
      count == kChannels ? store(target, parts[0]) : store_partial(target, parts[0], count);
    }
  }
};

// Each length of run is compiled apart, so the rarer types have fewer.
template <class T>
constexpr int kMaxWords = std::is_same_v<T, float> ? 8 : 4;

// W words, the last of which may be partly used.
template <class T, int W>
struct Run {
  using A = Acc<T>;
  static constexpr int kParts = Word<T>::kVectors, kWidth = Word<T>::kChannels;
  static constexpr int vectors = W * kParts;
  int64_t first, last_offset = (W - 1) * kWidth;
  int last_count;

  // With `overlap`, the last of several words is moved back to end where the run does.
  Run(int64_t first, int count, bool overlap) : first(first), last_count(count) {
    if (W == 1 || !overlap) return;
    last_offset -= kWidth - count;
    last_count = kWidth;
  }

  STG_INLINE Vec<A> read(const T* start, int v) const {
    if (v / kParts == W - 1) return Word<T>::read(start + last_offset, last_count, v % kParts);
    return Word<T>::read(start + v / kParts * kWidth, kWidth, v % kParts);
  }
  // Quicker, where the last word overlaps or the rows are padded.
  STG_INLINE Vec<A> read_whole(const T* start, int v) const {
    if (W == 1 || v / kParts < W - 1) return read(start, v);
    return Word<T>::read(start + last_offset, kWidth, v % kParts);
  }
  STG_INLINE void write(T* start, const Vec<A> (&values)[vectors]) const {
    STG_EACH(w, W - 1) Word<T>::write(start + w * kWidth, kWidth, values + w * kParts);
    Word<T>::write(start + last_offset, last_count, values + (W - 1) * kParts);
  }
  // Neighbours are read in no order that the hardware could predict, so the coming rows are fetched
  // while these are worked on.
  STG_INLINE void prefetch(const T* start) const {
    for (int c = 0; c < W * kWidth; c += kLineBytes / sizeof(T))
      __builtin_prefetch(start + c, 0, 2);
  }
};

template <class T, int W = kMaxWords<T>, class Body>
STG_INLINE void with_run(int64_t first, int count, bool overlap, const Body& body) {
  constexpr int before_last = (W - 1) * Word<T>::kChannels;
  if constexpr (W > 1) {
    if (count <= before_last) return with_run<T, W - 1>(first, count, overlap, body);
  }
  body(Run<T, W>(first, count - before_last, overlap));
}

constexpr int64_t kBlockRows = 64;

// Calls body(run, begin, end) on a few nodes at a time, whose rows stay in cache from run to run.
// The runs are of nearly one length, since a short one waits on its few chains of sums.
template <class T, class Body>
void for_each_block(int64_t begin, int64_t end, int64_t channels, bool overlap, const Body& body) {
  if (channels == 0) return;
  const int64_t words = ceil_div(channels, Word<T>::kChannels);
  const int64_t width = ceil_div(words, ceil_div(words, kMaxWords<T>)) * Word<T>::kChannels;
  for (; begin < end; begin += kBlockRows) {
    for (int64_t c = 0; c < channels; c += width) {
      with_run<T>(c, int(std::min(channels - c, width)), overlap,
                  [&](auto run) { body(run, begin, std::min(begin + kBlockRows, end)); });
    }
  }
}

}  // namespace stg::STG_ISA::wide
