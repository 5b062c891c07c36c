// Avoiding page faults on large outputs.
#pragma once

#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace stg {

// malloc maps a block of 32 MB or more afresh each time, and faulting it in 4 KB at a time can take
// longer than the kernel that fills it. Call this before the first write.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t huge = 2 << 20;
  if (bytes < 32 << 20) return;
  const uintptr_t begin = (uintptr_t(data) + huge - 1) & -huge,
                  end = (uintptr_t(data) + bytes) & -huge;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace stg
