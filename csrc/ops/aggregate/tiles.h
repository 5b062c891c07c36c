// Transposing a band of batch rows into a tile [node][column][vectors], in which a vector holds one
// value from each of many batch rows.
#pragma once

#include "ops/aggregate/rows.h"

namespace stg::STG_ISA {

// A vector that `new` aligns.
template <class A>
struct alignas(kVectorBytes) Cell {
  Vec<A> value;
};

// `rows` (at most a vector's lanes) by `columns` values of a tensor. In the tile, consecutive
// columns are `step` vectors apart.
struct Slice {
  int64_t offset, row_stride, rows, columns, step;
};

template <class A, class T>
STG_INLINE Vec<A> read_columns(const T* source, int count) {
  if constexpr (std::is_same_v<T, bool>) {
    using Whole = std::conditional_t<sizeof(A) == 4, int32_t, int64_t>;
    Vec<uint8_t, kLanes<A>> bytes;
    const auto loaded = load_partial(reinterpret_cast<const uint8_t*>(source), count);
    memcpy(&bytes, &loaded, sizeof bytes);
    const auto shorts = __builtin_convertvector(bytes, Vec<int16_t, kLanes<A>>);
    return __builtin_convertvector(shorts, Vec<Whole>) != 0 ? splat<A>(1) : Vec<A>{};
  } else {
    return load_partial(source, count);
  }
}

template <class A, class T>
STG_NOINLINE void pack(const T* source, Slice slice, Cell<A>* tile) {
  constexpr int lanes = kLanes<A>;
  for (int64_t first = 0; first < slice.columns; first += lanes) {
    const int count = int(std::min<int64_t>(lanes, slice.columns - first));
    const int64_t at = slice.offset + first;
    Vec<A> block[lanes];
    STG_EACH(r, lanes) {
      block[r] =
          r < slice.rows ? read_columns<A>(source + at + r * slice.row_stride, count) : Vec<A>{};
    }
    transpose(block);
    STG_EACH(c, lanes) {
      if (c < count) tile[(first + c) * slice.step].value = block[c];
    }
  }
}

// Reads the tile up to the next multiple of a vector's lanes of columns.
template <class A, class T>
STG_NOINLINE void unpack(const Cell<A>* tile, Slice slice, T* target) {
  constexpr int lanes = kLanes<A>;
  for (int64_t first = 0; first < slice.columns; first += lanes) {
    const int count = int(std::min<int64_t>(lanes, slice.columns - first));
    const int64_t at = slice.offset + first;
    Vec<A> block[lanes];
    STG_EACH(c, lanes) block[c] = tile[(first + c) * slice.step].value;
    transpose(block);
    STG_EACH(r, lanes) {
      if (r < slice.rows) store_partial(target + at + r * slice.row_stride, block[r], count);
    }
  }
}

constexpr int kBlockNodes = 16;  // transposed at a time

// One band's part of the tensors [batch, nodes, width], for up to kBlockNodes nodes.
template <class A>
struct Block {
  const AggregateArgs& args;
  int64_t height;  // the band's vectors: 1, 2 or 4
  int64_t band, begin, end;

  Slice slice(int64_t v, int64_t width) const {
    const int64_t b = (band * height + v) * kLanes<A>, stride = args.nodes * width;
    const int64_t rows = std::clamp<int64_t>(args.batch - b, 0, kLanes<A>);
    return {b * stride + begin * width, stride, rows, (end - begin) * width, height};
  }
  template <class T>
  void read(const T* source, int64_t width, Cell<A>* tile) const {
    for (int64_t v = 0; v < height; ++v) pack<A>(source, slice(v, width), tile + v);
  }
  template <class T>
  void write(const Cell<A>* tile, int64_t width, T* target) const {
    for (int64_t v = 0; v < height; ++v) unpack<A>(tile + v, slice(v, width), target);
  }
  // The same for a tensor of the op's dtype.
  void read(const void* source, int64_t width, Cell<A>* tile) const {
    dispatch_dtype(args.dtype, [&](auto tag) {
      using T = decltype(tag);
      if constexpr (std::is_same_v<Acc<T>, A>) read(static_cast<const T*>(source), width, tile);
    });
  }
  void write(const Cell<A>* tile, int64_t width, void* target) const {
    dispatch_dtype(args.dtype, [&](auto tag) {
      using T = decltype(tag);
      if constexpr (std::is_same_v<Acc<T>, A>) write(tile, width, static_cast<T*>(target));
    });
  }

  // grad_y times the scale.
  STG_NOINLINE void read_gradient(const void* grad_y, Cell<A>* tile) const {
    const int64_t slots = (end - begin) * args.sides, span = args.channels * height,
                  last = height - 1;
    const A* scale = static_cast<const A*>(args.scale);
    read(grad_y, args.sides * args.channels, tile);
    if (!args.mask) {
      for (int64_t slot = 0; slot < slots; ++slot) {
        const A s = scale[begin * args.sides + slot];
        for (int64_t k = 0; k < span; ++k) tile[slot * span + k].value *= s;
      }
      return;
    }
    Cell<A> scales[kBlockNodes * 2 * 4];
    read(scale, args.sides, scales);
    for (int64_t slot = 0; slot < slots; ++slot) {
      const Cell<A>* s = scales + slot * height;
      for (int64_t k = 0; k < span; ++k) tile[slot * span + k].value *= s[k & last].value;
    }
  }

  // Zeroes the masked cells of a tile as wide as x, and leaves the mask as ones and zeros.
  STG_NOINLINE void apply_mask(Cell<A>* tile, Cell<A>* mask) const {
    const int64_t span = args.channels * height, last = height - 1;
    read(args.mask, 1, mask);
    for (int64_t j = begin; j < end; ++j, tile += span, mask += last + 1) {
      for (int64_t k = 0; k < span; ++k) {
        tile[k].value = mask[k & last].value != 0 ? tile[k].value : Vec<A>{};
      }
    }
  }
};

}  // namespace stg::STG_ISA
