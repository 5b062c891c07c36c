// Transposing a band of batch rows into a tile [node][column][vectors], in which a vector holds one
// value from each of many batch rows.
#pragma once

#include "ops/aggregate/rows.h"

namespace stg::STG_ISA {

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
    return count == kLanes<A> ? load(source) : load_partial(source, count);
  }
}

// One square each. A whole one needs no branches and no partial accesses.
template <bool whole, class A, class T>
STG_NOINLINE void pack(const T* source, int64_t row_stride, Cell<A>* tile, int64_t step, int rows,
                       int columns) {
  constexpr int lanes = kLanes<A>;
  if (whole) rows = columns = lanes;
  Vec<A> block[lanes];
  STG_EACH(r, lanes) {
    block[r] = r < rows ? read_columns<A>(source, columns) : Vec<A>{};
    source += row_stride;
  }
  transpose(block);
  STG_EACH(c, lanes) {
    if (c < columns) tile->value = block[c];
    tile += step;
  }
}

// Reads a whole square of the tile in any case.
template <bool whole, class A, class T>
STG_NOINLINE void unpack(T* target, int64_t row_stride, const Cell<A>* tile, int64_t step, int rows,
                         int columns) {
  constexpr int lanes = kLanes<A>;
  Vec<A> block[lanes];
  STG_EACH(c, lanes) block[c] = tile[c * step].value;
  transpose(block);
  STG_EACH(r, lanes) {
    if (whole)
      store(target, block[r]);
    else if (r < rows)
      store_partial(target, block[r], columns);
    target += row_stride;
  }
}

// Calls move(whole, first value, row stride, first cell, step, rows, columns) on each square of
// `count` values from each of up to `height` vectors of rows.
template <int lanes, class T, class C, class Move>
STG_INLINE void for_each_square(T* values, int64_t stride, int64_t all_rows, int64_t count,
                                int64_t height, C* tile, const Move& move) {
  for (int64_t v = 0; v < height; ++v) {
    const int rows = int(std::clamp<int64_t>(all_rows - v * lanes, 0, lanes));
    for (int64_t c = 0; c < count; c += lanes) {
      const int columns = int(std::min<int64_t>(count - c, lanes));
      dispatch_bool(rows == lanes && columns == lanes, [&](auto whole) {
        move(whole, values + v * lanes * stride + c, stride, tile + c * height + v, height, rows,
             columns);
      });
    }
  }
}

template <class A, class T>
void pack_rows(const T* source, int64_t stride, int64_t rows, int64_t count, int64_t height,
               Cell<A>* tile) {
  for_each_square<kLanes<A>>(source, stride, rows, count, height, tile,
                             [](auto whole, auto... square) { pack<whole>(square...); });
}

template <class A, class T>
void unpack_rows(T* target, int64_t stride, int64_t rows, int64_t count, int64_t height,
                 const Cell<A>* tile) {
  for_each_square<kLanes<A>>(target, stride, rows, count, height, tile,
                             [](auto whole, auto... square) { unpack<whole>(square...); });
}

constexpr int kBlockNodes = 16;  // transposed at a time

// One band's part of the tensors [batch, nodes, width], for up to kBlockNodes nodes.
template <class A>
struct Block {
  const AggregateArgs& args;
  int64_t height;  // the band's vectors: 1, 2 or 4
  int64_t band, begin, end;

  int64_t first_row() const { return band * height * kLanes<A>; }
  int64_t first_value(int64_t width) const { return (first_row() * args.nodes + begin) * width; }

  template <class T>
  void read(const T* source, int64_t width, Cell<A>* tile) const {
    pack_rows(source + first_value(width), args.nodes * width, args.batch - first_row(),
              (end - begin) * width, height, tile);
  }
  template <class T>
  void write(const Cell<A>* tile, int64_t width, T* target) const {
    unpack_rows(target + first_value(width), args.nodes * width, args.batch - first_row(),
                (end - begin) * width, height, tile);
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

  // Multiplies a tile as wide as y by the scale.
  STG_NOINLINE void apply_scale(Cell<A>* tile) const {
    const int64_t slots = (end - begin) * args.sides, span = args.channels * height,
                  last = height - 1;
    const A* scale = static_cast<const A*>(args.scale);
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
