// Runs a CUDA grid on one host thread: blocks one after another, a block's threads as fibers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

constexpr size_t kMaxSharedBytes = 227 * 1024;  // an H100's

// Throws on a launch that a GPU would refuse, on a deadlock, and on a write past shared memory.
void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread);

int lane();

struct Votes {
  int yes, voters;
};
// Waits for the block's other live threads.
Votes block_barrier(bool vote);

struct WarpValues {
  uint64_t of_lane[32];  // all ones, a NaN, for a lane that took no part
  unsigned lanes;        // those that did
};
// Waits for the live lanes in mask, and returns what each passed.
const WarpValues& warp_exchange(unsigned mask, uint64_t value);

}  // namespace shim
