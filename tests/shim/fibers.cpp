// Each warp runs as far as it can before the next starts, so a missing barrier gives a wrong result
// in one order or another. STGRAPH_SHIM_ORDER is forward, reverse or shuffled.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#define _XOPEN_SOURCE 700
#include "fibers.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

constexpr size_t kGuardBytes = 4096;
namespace stg::cuda {
alignas(16) thread_local unsigned char dynamic_shared_bytes[shim::kMaxSharedBytes + kGuardBytes];
}

namespace shim {
namespace {

constexpr size_t kStackBytes = 128 * 1024;

enum class State { ready, at_barrier, at_exchange, done };

struct Fiber {
  jmp_buf resume;
  std::unique_ptr<char[]> stack;
  State state;
  unsigned mask;
  uint64_t sent;
  WarpValues received;
};

Fiber fibers[1024];
int current;
jmp_buf scheduler;
Votes votes;
const std::function<void()>* thread_body;

void suspend(State state) {
  fibers[current].state = state;
  if (!_setjmp(fibers[current].resume)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    suspend(State::done);
    (*thread_body)();
  }
}

// ucontext only starts a fiber: switching with it would cost a system call each time.
void create(int index) {
  fibers[index].stack.reset(new char[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fibers[index].stack.get();
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fiber_main, 0);
  current = index;
  if (!_setjmp(scheduler)) setcontext(&context);
}

dim3 unflatten(size_t index, dim3 size) {
  return dim3(index % size.x, index / size.x % size.y, index / size.x / size.y);
}

void resume(int index) {
  current = index;
  threadIdx = unflatten(index, blockDim);
  if (!_setjmp(scheduler)) _longjmp(fibers[index].resume, 1);
}

std::vector<int> ordered(size_t count) {
  static std::mt19937 random(0);
  const char* setting = std::getenv("STGRAPH_SHIM_ORDER");
  const std::string order = setting ? setting : "forward";
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (order == "reverse") std::reverse(indices.begin(), indices.end());
  if (order == "shuffled") std::shuffle(indices.begin(), indices.end(), random);
  return indices;
}

// Completes the exchange at which warp[lane] waits, if all of its partners have come.
bool complete_exchange(Fiber* warp, int lanes, int lane) {
  const unsigned mask = warp[lane].mask;
  WarpValues values;
  memset(values.of_lane, 0xff, sizeof values.of_lane);
  values.lanes = 0;
  for (int i = 0; i < lanes; ++i) {
    if (!(mask >> i & 1) || warp[i].state == State::done) continue;
    if (warp[i].state != State::at_exchange || warp[i].mask != mask) return false;
    values.of_lane[i] = warp[i].sent;
    values.lanes |= 1u << i;
  }
  if (!(values.lanes >> lane & 1)) return false;
  for (int i = 0; i < lanes; ++i) {
    if (!(values.lanes >> i & 1)) continue;
    warp[i].received = values;
    warp[i].state = State::ready;
  }
  return true;
}

void run_warp(int first, int lanes, const std::vector<int>& lane_order) {
  Fiber* warp = fibers + first;
  for (bool progress = true; progress;) {
    progress = false;
    for (int lane : lane_order) {
      if (lane < lanes && warp[lane].state == State::ready) resume(first + lane);
    }
    for (int lane = 0; lane < lanes; ++lane) {
      if (warp[lane].state == State::at_exchange) progress |= complete_exchange(warp, lanes, lane);
    }
  }
}

void run_block(int threads, const std::vector<int>& warp_order,
               const std::vector<int>& lane_order) {
  for (int i = 0; i < threads; ++i) fibers[i].state = State::ready;
  do {
    for (int warp : warp_order) run_warp(32 * warp, std::min(32, threads - 32 * warp), lane_order);
    votes = {0, 0};
    for (int i = 0; i < threads; ++i) {
      if (fibers[i].state == State::at_exchange) {
        for (Fiber& stuck : fibers) stuck.stack.reset();
        throw std::runtime_error(
            "deadlock: thread " + std::to_string(i) +
            " waits at a shuffle or vote that a lane of its mask does not reach");
      }
      if (fibers[i].state != State::at_barrier) continue;
      votes = {votes.yes + int(fibers[i].sent), votes.voters + 1};
      fibers[i].state = State::ready;
    }
  } while (votes.voters > 0);
}

}  // namespace

int lane() { return current % 32; }

Votes block_barrier(bool vote) {
  fibers[current].sent = vote;
  suspend(State::at_barrier);
  return votes;
}

const WarpValues& warp_exchange(unsigned mask, uint64_t value) {
  fibers[current].mask = mask;
  fibers[current].sent = value;
  suspend(State::at_exchange);
  return fibers[current].received;
}

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread) {
  const size_t threads = size_t(block.x) * block.y * block.z;
  if (threads == 0 || threads > 1024 || block.z > 64 || grid.x > 0x7fffffff || grid.y > 65535 ||
      grid.z > 65535 || shared_bytes > kMaxSharedBytes) {
    throw std::runtime_error("invalid launch configuration");
  }
  for (size_t i = 0; i < threads; ++i) {
    if (!fibers[i].stack) create(int(i));
  }
  gridDim = grid;
  blockDim = block;
  thread_body = &thread;
  const std::vector<int> warp_order = ordered((threads + 31) / 32), lane_order = ordered(32);
  unsigned char* shared = stg::cuda::dynamic_shared_bytes;
  memset(shared + shared_bytes, 0xff, kGuardBytes);
  for (int index : ordered(size_t(grid.x) * grid.y * grid.z)) {
    blockIdx = unflatten(index, grid);
    memset(shared, 0xff, shared_bytes);  // so that an early read gives NaN
    run_block(int(threads), warp_order, lane_order);
  }
  const auto written = [](unsigned char byte) { return byte != 0xff; };
  if (std::any_of(shared + shared_bytes, shared + shared_bytes + kGuardBytes, written)) {
    throw std::runtime_error("a thread wrote past the end of dynamic shared memory");
  }
}

}  // namespace shim
