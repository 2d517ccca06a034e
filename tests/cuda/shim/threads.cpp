// Runs a grid one block at a time, with a fiber for each thread.
//
// Blocks run in a shuffled order. Within one, a warp chosen at random runs for a random number of turns, and in a turn
// each of its lanes runs until it must wait. Warps therefore drift as far apart as the kernel's barriers let them.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

bool faulted = false;

namespace {

constexpr int kLanes = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = 256 << 10;  // a sanitizer writes its report from the fiber's stack
constexpr int kMaxNaps = 1 << 22;          // in a row, before threads that only sleep count as deadlocked

enum class State { kReady, kNapping, kInExchange, kAtBarrier, kDone };

struct Fiber {
  jmp_buf resume;
  bool started;
  State state;
  uint32_t word;
};

Fiber fibers[kMaxThreads];
uint32_t exchanged[kMaxThreads];
jmp_buf scheduler;
const std::function<void()>* body;
std::minstd_rand chance;
int naps;

void fail(const char* reason) {
  std::fprintf(stderr, "shim: %s in block (%u, %u, %u)\n", reason, blockIdx.x, blockIdx.y, blockIdx.z);
  faulted = true;
}

void wait_as(State state) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state;
  if (!_setjmp(self.resume)) _longjmp(scheduler, 1);
}

void serve() {
  while (true) {
    (*body)();
    wait_as(State::kDone);
  }
}

// ucontext only starts a fiber: its switches make a system call, and _longjmp's do not.
void start(int thread) {
  static char* stacks = static_cast<char*>(mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = stacks + thread * kStackBytes;
  context.uc_stack.ss_size = kStackBytes - thread % 64 * 64;  // staggered, or all would share a few cache sets
  makecontext(&context, serve, 0);
  fibers[thread].started = true;
  setcontext(&context);
}

void resume(int thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (!fibers[thread].started) start(thread);
  _longjmp(fibers[thread].resume, 1);
}

int count(const Fiber* first, int size, State state) {
  return std::count_if(first, first + size, [=](const Fiber& fiber) { return fiber.state == state; });
}

// False once no lane of the warp can go on by itself.
bool take_turn(int warp) {
  Fiber* lanes = fibers + warp * kLanes;
  for (int lane = 0; lane < kLanes && !faulted; ++lane) {
    if (lanes[lane].state > State::kNapping) continue;
    resume(warp * kLanes + lane);
    naps = lanes[lane].state == State::kNapping ? naps + 1 : 0;
  }
  if (naps > kMaxNaps) fail("threads wait for each other for ever");
  if (count(lanes, kLanes, State::kInExchange) < kLanes) return count(lanes, kLanes, State::kNapping) > 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    exchanged[warp * kLanes + lane] = lanes[lane].word;
    lanes[lane].state = State::kReady;
  }
  return true;
}

void run_to_barrier(int threads) {
  std::vector<int> warps(threads / kLanes);
  std::iota(warps.begin(), warps.end(), 0);
  while (!warps.empty() && !faulted) {
    const auto warp = warps.begin() + chance() % warps.size();
    bool runs = true;
    for (int turns = 1 << chance() % 6; turns > 0 && runs; --turns) runs = take_turn(*warp);
    if (!runs) warps.erase(warp);
  }
}

void run_block(int threads) {
  while (!faulted) {
    for (int thread = 0; thread < threads; ++thread) fibers[thread].state = State::kReady;
    run_to_barrier(threads);
    if (faulted || count(fibers, threads, State::kDone) == threads) return;
    if (count(fibers, threads, State::kAtBarrier) < threads) fail("a barrier or a shuffle lacks some of its threads");
  }
}

}  // namespace

bool run_grid(dim3 grid, dim3 block, const std::function<void()>& thread) {
  gridDim = grid;
  blockDim = block;
  body = &thread;
  faulted = false;
  naps = 0;
  chance.seed(grid.x);  // a failure repeats, whatever ran before it
  std::vector<unsigned> blocks(grid.x * grid.y * grid.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), chance);
  for (const unsigned index : blocks) {
    blockIdx = dim3(index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y);
    run_block(block.x);
    if (!faulted) continue;
    for (Fiber& fiber : fibers) fiber.started = false;  // some stopped inside the kernel
    return false;
  }
  return true;
}

const uint32_t* exchange(unsigned mask, uint32_t word) {
  if (mask != 0xffffffffu) fail("the shim takes only whole-warp masks");
  fibers[threadIdx.x].word = word;
  wait_as(State::kInExchange);
  return exchanged + threadIdx.x / kLanes * kLanes;
}

}  // namespace shim

void __syncthreads() { shim::wait_as(shim::State::kAtBarrier); }
void __nanosleep(unsigned) { shim::wait_as(shim::State::kNapping); }

unsigned __ballot_sync(unsigned mask, int predicate) {
  const uint32_t* words = shim::exchange(mask, predicate != 0);
  unsigned votes = 0;
  for (int lane = 0; lane < shim::kLanes; ++lane) votes |= words[lane] << lane;
  return votes;
}
