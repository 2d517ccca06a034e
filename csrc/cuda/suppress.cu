// Greedy NMS with no matrix of overlaps and no serial pass.
//
// A box is kept unless a better box of its group overlaps it and is itself kept. So each warp takes one box, looks
// through the better ones, and waits only for the states of those that overlap it. Warps take boxes in order, from a
// counter, so the best undecided box always belongs to a running warp that waits for nothing.
//
// Compile without fused multiply-adds, as the CPU code is: float64 then rounds alike in both.
#include <type_traits>

#include "cuda/candidates.cuh"

namespace skysift::cuda {
namespace {

// In a long list, a box meets this many of its group's best before the spatial index is used. Where a whole group
// lies in one heap, the index would prune nothing, and these settle nearly every box.
constexpr int kScannedFirst = 4 * kWarp;
// On each multiprocessor. It leaves a thread up to 128 registers, where the compiler would take fewer and spill.
constexpr int kBlocksAtOnce = 2;

__device__ __forceinline__ bool touch(Extent a, Extent b) {
  return (fabsf(a.x - b.x) <= a.reach_x + b.reach_x) & (fabsf(a.y - b.y) <= a.reach_y + b.reach_y);
}

// Bounds the float32 error in the IoU or DIoU of boxes that touch. Their corners are off by a few ulps of `size`, so
// their shared area by a few of size^2; the factor is 300 ulps. Squares that could leave float32's range have no bound.
__device__ __forceinline__ float rounding_margin(const Box<float>& a, const Box<float>& b) {
  const float size = a.half_w + a.half_h + b.half_w + b.half_h;
  return size > 1e-10f && size < 1e10f ? 2e-5f * size * size / greater(a.area(), b.area()) : INFINITY;
}

// Out of line: it is rare, and most cards run float64 at 1/32 or 1/64 of float32's rate.
__device__ __noinline__ bool suppresses_exactly(const float* a, const float* b, Rule rule) {
  return suppresses(Box<double>::from_fields(a), Box<double>::from_fields(b), rule.threshold, rule.metric);
}

__device__ __forceinline__ bool overlaps(const Candidates& list, int better, int place, const Rule& rule) {
  const Box<float> a = list.boxes[better], b = list.boxes[place];
  const float excess = iou(a, b) - (rule.metric == Metric::kDiou ? distance_penalty(a, b) : 0) - float(rule.threshold);
  if (fabsf(excess) > rounding_margin(a, b)) return excess > 0;
  return suppresses_exactly(list.fields + size_t(list.slots[better]) * kBoxFields,
                            list.fields + size_t(list.slots[place]) * kBoxFields, rule);
}

// A state is one word that is written once, and nothing else is published with it, so it needs no fence.
__device__ __forceinline__ bool is_suppressed_by(const Candidates& list, int better, int place, const Rule& rule) {
  const volatile int* state = list.states + better;
  if (*state == kSuppressed || !overlaps(list, better, place, rule)) return false;
  while (*state == kUndecided) __nanosleep(40);
  return *state == kKept;
}

// Each lane offers the place of one box. Only those from `first` up to `place` count.
__device__ __forceinline__ bool any_suppresses(const Candidates& list, int other, int first, int place,
                                               const Extent& own, const Rule& rule) {
  const bool is_near = first <= other && other < place && touch(list.extents[other], own);
  return __any_sync(kAllLanes, is_near && is_suppressed_by(list, other, place, rule));
}

// A bit for each of a warp of nodes that `own` touches. Edges count, since rounding can bring two bounds together.
__device__ __forceinline__ unsigned touched(const Bounds<float>* nodes, const Extent& own) {
  const Bounds<float> a = nodes[threadIdx.x % kWarp], b = own.bounds();
  const bool meet = (a.left <= b.right) & (b.left <= a.right) & (a.top <= b.bottom) & (b.top <= a.bottom);
  return __ballot_sync(kAllLanes, meet);
}

// Whether a box from `first` up to `place` suppresses that at `place`, by the spatial index.
__device__ __forceinline__ bool search_trees(const Candidates& list, int first, int place, const Extent& own,
                                             const Rule& rule) {
  const int count = list.counters->count;
  for (int tree = first / kTreeBoxes; tree <= place / kTreeBoxes; ++tree) {
    for (unsigned branches = touched(list.branches + tree * kWarp, own); branches; branches &= branches - 1) {
      const int branch = tree * kWarp + __ffs(branches) - 1;
      for (unsigned leaves = touched(list.leaves + branch * kWarp, own); leaves; leaves &= leaves - 1) {
        const int at = (branch * kWarp + __ffs(leaves) - 1) * kWarp + threadIdx.x % kWarp;
        if (any_suppresses(list, at < count ? list.by_position[at] : -1, first, place, own, rule)) return true;
      }
    }
  }
  return false;
}

template <bool kIsLong>
__device__ __forceinline__ State decide(const Candidates& list, int place, const Rule& rule) {
  const Extent own = list.extents[place];
  const int start = list.group_starts[place], end = kIsLong ? lesser(place, start + kScannedFirst) : place;
  for (int first = start; first < end; first += kWarp) {
    if (any_suppresses(list, first + threadIdx.x % kWarp, start, place, own, rule)) return kSuppressed;
  }
  return kIsLong && end < place && search_trees(list, end, place, own, rule) ? kSuppressed : kKept;
}

template <bool kIsLong>
__global__ void __launch_bounds__(kBlock, kBlocksAtOnce) decide_kernel(Candidates candidates, Rule rule) {
  const Candidates list = candidates.list(blockIdx.y);
  const int count = list.counters->count;
  const bool leads = threadIdx.x % kWarp == 0;
  if (int(blockIdx.x) * kWarps >= count) return;
  while (true) {
    const int place = __shfl_sync(kAllLanes, leads ? atomicAdd(&list.counters->next, 1) : 0, 0);
    if (place >= count) return;
    const State state = decide<kIsLong>(list, place, rule);
    if (leads) *static_cast<volatile int*>(list.states + place) = state;
  }
}

// Lays the arrays out from `address`, widest elements first so that all are aligned, and moves it to their end.
Candidates lay_out(uintptr_t& address, int lists, int capacity) {
  const auto take = [&](auto*& array, size_t per_list) {
    array = reinterpret_cast<std::remove_reference_t<decltype(array)>>(address);
    address += lists * per_list * sizeof(*array);
  };
  Candidates all = {};
  all.capacity = capacity;
  take(all.counters, 1);
  take(all.keys, capacity);
  take(all.extents, capacity);
  take(all.leaves, all.leaf_count());
  take(all.branches, all.branch_count());
  take(all.boxes, capacity);
  take(all.fields, size_t(capacity) * kBoxFields);
  for (int** array : {&all.slots, &all.group_starts, &all.states, &all.places, &all.by_position, &all.scratch}) {
    take(*array, capacity);
  }
  return all;
}

}  // namespace

size_t nms_workspace_bytes(int lists, int capacity) {
  uintptr_t end = 0;
  lay_out(end, lists, capacity);
  return end;
}

Candidates Candidates::emptied(void* workspace, int lists, int capacity, cudaStream_t stream) {
  check(cudaMemsetAsync(workspace, 0, lists * sizeof(Counters), stream));
  auto address = reinterpret_cast<uintptr_t>(workspace);
  return lay_out(address, lists, capacity);
}

void suppress(const Candidates& candidates, int lists, bool is_long, const Rule& rule, cudaStream_t stream) {
  (is_long ? sort_long : sort_short)(candidates, lists, stream);
  const dim3 grid = filling_grid(ceil_div(candidates.capacity, kWarps), lists);
  launch(is_long ? decide_kernel<true> : decide_kernel<false>, grid, kBlock, stream, candidates, rule);
}

}  // namespace skysift::cuda
