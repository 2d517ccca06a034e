// Launching kernels, and the index arithmetic that they share.
#pragma once

#include "cuda/ops.h"

namespace skysift::cuda {

constexpr int kWarp = 32;
constexpr int kBlock = 256;
constexpr int kWarps = kBlock / kWarp;
constexpr unsigned kAllLanes = 0xffffffffu;

constexpr int ceil_div(int64_t count, int size) { return int((count + size - 1) / size); }

// An empty grid is no work, where CUDA would call it an error.
template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), dim3 grid, int threads, cudaStream_t stream, const Arguments&... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = dim3(threads);
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// A grid for kernels that loop over lists whose lengths the host does not know: enough blocks to fill the card.
inline dim3 filling_grid(int most_per_list, int lists) {
  constexpr int kBlocksPerMultiprocessor = 8;
  int device = 0, multiprocessors = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  return dim3(lesser(most_per_list, ceil_div(multiprocessors * kBlocksPerMultiprocessor, lists)), lists);
}

__device__ __forceinline__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Division of numbers below 2^31 in three instructions, where `/` takes about twenty (Granlund and Montgomery).
struct Divisor {
  unsigned value, multiplier, shift = 0;

  Divisor() : Divisor(1) {}
  explicit Divisor(int divisor) : value(greater(divisor, 1)) {
    while ((1u << shift) < value) ++shift;
    multiplier = unsigned((uint64_t((1u << shift) - value) << 32) / value + 1);
  }
  __device__ __forceinline__ int quotient(unsigned n) const { return (__umulhi(n, multiplier) + n) >> shift; }
  // Returns the remainder, and leaves the quotient in `n`.
  __device__ __forceinline__ int split(unsigned& n) const {
    const unsigned whole = n;
    n = quotient(whole);
    return whole - n * value;
  }
};

}  // namespace skysift::cuda
