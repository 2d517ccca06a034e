// Puts the boxes of each list in the orders that NMS reads them in.
//
// A short list is sorted by counting, in one launch. A long one is merge-sorted and also gets a spatial index, so
// that no kernel compares all pairs of its boxes.
#include <cstring>
#include <utility>

#include "cuda/candidates.cuh"

namespace skysift::cuda {
namespace {

__device__ __forceinline__ bool is_better(const Key& a, const Key& b) {
  return a.score > b.score || (a.score == b.score && a.index < b.index);
}

// Fills in all that is kept by place.
__device__ __forceinline__ void put_in_place(const Candidates& list, int slot, int place, int group_start) {
  constexpr float kSlack = 1.0001f;
  const auto box = Box<float>::from_fields(list.fields + size_t(slot) * kBoxFields);
  list.boxes[place] = box;
  list.extents[place] = {box.x, box.y, box.reach_x() * kSlack, box.reach_y() * kSlack};
  list.slots[place] = slot;
  list.group_starts[place] = group_start;
  list.states[place] = kUndecided;
}

// How many boxes come before one, in each of the orders.
struct Counts {
  int rank, group_start, rank_in_group;

  __device__ __forceinline__ void add(const Key& other, const Key& own) {
    const bool better = is_better(other, own);
    rank += better;
    group_start += other.group < own.group;
    rank_in_group += better && other.group == own.group;
  }
};

// Lanes own boxes, and warps share out the boxes that those are compared with.
__global__ void __launch_bounds__(kBlock) counting_sort_kernel(Candidates candidates) {
  __shared__ Counts by_warp[kWarps][kWarp];
  const Candidates list = candidates.list(blockIdx.y);
  const int count = list.counters->count, warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  for (int first = blockIdx.x * kWarp; first < count; first += gridDim.x * kWarp) {
    const int slot = first + lane;
    const Key own = list.keys[lesser(slot, count - 1)];
    Counts before = {};
#pragma unroll 4
    for (int other = warp; other < count; other += kWarps) before.add(Key(list.keys[other]), own);
    by_warp[warp][lane] = before;
    __syncthreads();
    if (warp == 0 && slot < count) {
      for (int other = 1; other < kWarps; ++other) {
        before.rank += by_warp[other][lane].rank;
        before.group_start += by_warp[other][lane].group_start;
        before.rank_in_group += by_warp[other][lane].rank_in_group;
      }
      const int place = before.group_start + before.rank_in_group;
      put_in_place(list, slot, place, before.group_start);
      list.places[before.rank] = place;
    }
    __syncthreads();
  }
}

// The orders of a long list. Each is strict and total: no two boxes are equal in it.
struct SlotsByScore {
  __device__ static bool precedes(const Candidates& list, int a, int b) {
    return is_better(list.keys[a], list.keys[b]);
  }
};

struct SlotsByGroup {
  __device__ static bool precedes(const Candidates& list, int a, int b) {
    const Key first = list.keys[a], second = list.keys[b];
    return first.group != second.group ? first.group < second.group : is_better(first, second);
  }
};

// By group, and then along the Z-order curve through the boxes' centres.
struct PlacesByPosition {
  // The bits of a float, changed so that they rise with its value.
  __device__ static unsigned ordered_bits(float value) {
    unsigned bits;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 31 ? ~bits : bits | 1u << 31;
  }
  __device__ static bool precedes(const Candidates& list, int a, int b) {
    if (list.group_starts[a] != list.group_starts[b]) return a < b;
    const Extent first = list.extents[a], second = list.extents[b];
    const unsigned x = ordered_bits(first.x), x_differs = x ^ ordered_bits(second.x);
    const unsigned y = ordered_bits(first.y), y_differs = y ^ ordered_bits(second.y);
    if (!x_differs && !y_differs) return a < b;
    // In Z-order, the coordinate with the highest differing bit decides.
    const bool y_decides = x_differs < y_differs && x_differs < (x_differs ^ y_differs);
    return y_decides ? y < (y ^ y_differs) : x < (x ^ x_differs);
  }
};

// The first position from `low` to `high` at which `is_before` stops holding.
template <typename Predicate>
__device__ __forceinline__ int partition_point(int low, int high, Predicate is_before) {
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (is_before(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Merges pairs of sorted runs of `width`, a power of two: each element finds its position in the other run.
// Runs of 1 are 0, 1, 2 and so on, and are not read from `from`.
template <typename Order>
__global__ void __launch_bounds__(kBlock) merge_kernel(Candidates candidates, const int* from, int* to, int width) {
  const Candidates list = candidates.list(blockIdx.y);
  const int count = list.counters->count, position = thread_index();
  if (position >= count) return;
  const size_t skip = size_t(blockIdx.y) * list.capacity;
  const auto element = [&](int at) { return width == 1 ? at : from[skip + at]; };
  const int own = element(position), own_run = position & -width, other_run = own_run ^ width;
  const int other_end = other_run + lesser(width, count - other_run);
  const int before = partition_point(other_run, other_end, [&](int at) {
    return Order::precedes(list, element(at), own);
  });
  to[skip + lesser(own_run, other_run) + (position - own_run) + (before - other_run)] = own;
}

dim3 thread_for_each(int count, int lists) { return dim3(ceil_div(count, kBlock), lists); }

// Sorts each run of `run` numbers from 0 up into `sorted`. It overwrites `scratch`.
template <typename Order>
void merge_sort(const Candidates& candidates, int lists, int run, int* sorted, cudaStream_t stream) {
  int passes = 1;
  while (int64_t(1) << passes < run) ++passes;
  int *to = passes % 2 ? sorted : candidates.scratch, *from = passes % 2 ? candidates.scratch : sorted;
  for (int pass = 0; pass < passes; ++pass, std::swap(from, to)) {
    launch(merge_kernel<Order>, thread_for_each(candidates.capacity, lists), kBlock, stream, candidates, from, to,
           1 << pass);
  }
}

// Reads the slots in order of place, for which `by_position` is borrowed. It leaves each slot's place in `scratch`.
__global__ void __launch_bounds__(kBlock) place_kernel(Candidates candidates) {
  const Candidates list = candidates.list(blockIdx.y);
  const int place = thread_index();
  if (place >= list.counters->count) return;
  const int slot = list.by_position[place];
  const int64_t group = list.keys[slot].group;
  const int start = partition_point(0, place, [&](int at) { return list.keys[list.by_position[at]].group < group; });
  put_in_place(list, slot, place, start);
  list.scratch[slot] = place;
}

// Turns the slots in `places` into places.
__global__ void __launch_bounds__(kBlock) rank_kernel(Candidates candidates) {
  const Candidates list = candidates.list(blockIdx.y);
  const int rank = thread_index();
  if (rank < list.counters->count) list.places[rank] = list.scratch[list.places[rank]];
}

// A thread for each leaf, or with `of_branches` for each branch. One without children overlaps nothing.
__global__ void __launch_bounds__(kBlock) bounds_kernel(Candidates candidates, bool of_branches) {
  const Candidates list = candidates.list(blockIdx.y);
  const int node = thread_index(), children = of_branches ? list.leaf_count() : list.counters->count;
  if (node >= (of_branches ? list.branch_count() : list.leaf_count())) return;
  Bounds<float> bounds = {INFINITY, INFINITY, -INFINITY, -INFINITY};
  for (int child = node * kWarp; child < lesser((node + 1) * kWarp, children); ++child) {
    bounds = bounds.joined(of_branches ? list.leaves[child] : list.extents[list.by_position[child]].bounds());
  }
  (of_branches ? list.branches : list.leaves)[node] = bounds;
}

}  // namespace

void sort_short(const Candidates& candidates, int lists, cudaStream_t stream) {
  launch(counting_sort_kernel, filling_grid(ceil_div(candidates.capacity, kWarp), lists), kBlock, stream, candidates);
}

void sort_long(const Candidates& candidates, int lists, cudaStream_t stream) {
  const int capacity = candidates.capacity;
  merge_sort<SlotsByScore>(candidates, lists, capacity, candidates.places, stream);
  merge_sort<SlotsByGroup>(candidates, lists, capacity, candidates.by_position, stream);
  launch(place_kernel, thread_for_each(capacity, lists), kBlock, stream, candidates);
  launch(rank_kernel, thread_for_each(capacity, lists), kBlock, stream, candidates);
  merge_sort<PlacesByPosition>(candidates, lists, kTreeBoxes, candidates.by_position, stream);
  launch(bounds_kernel, thread_for_each(candidates.leaf_count(), lists), kBlock, stream, candidates, false);
  launch(bounds_kernel, thread_for_each(candidates.branch_count(), lists), kBlock, stream, candidates, true);
}

}  // namespace skysift::cuda
