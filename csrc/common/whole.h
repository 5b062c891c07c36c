// Moving an aligned struct of numbers in the widest accesses that it allows. Given a plain copy,
// nvcc often moves the numbers one by one.
#pragma once

#include "common/dtype.h"
#include "common/unroll.h"

namespace stg {

template <class T>
STG_HD T read_whole(const T* source) {
#ifdef __CUDA_ARCH__
  if constexpr (alignof(T) >= 8) {
    using Word = std::conditional_t<alignof(T) >= 16, uint4, uint2>;
    Word words[sizeof(T) / sizeof(Word)];
    STG_UNROLL
    for (size_t i = 0; i < sizeof(T) / sizeof(Word); ++i) {
      words[i] = reinterpret_cast<const Word*>(source)[i];
    }
    return bit_cast<T>(words);
  }
#endif
  return *source;
}

// To global memory only.
template <class T>
STG_HD void write_whole(T* target, T value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 8 || sizeof(T) == 16) {
    static_assert(alignof(T) == sizeof(T));
    using Word = std::conditional_t<sizeof(T) == 16, uint4, uint2>;
    return __stwb(reinterpret_cast<Word*>(target), bit_cast<Word>(value));
  }
#endif
  *target = value;
}

}  // namespace stg
