// The workspace of NMS: lists of boxes whose lengths only the device knows. Its size is linear in their capacity.
#pragma once

#include "cuda/launch.cuh"

namespace skysift::cuda {

struct alignas(16) Counters {
  int count;    // boxes in the list
  int next;     // the first place that no warp has taken yet
  int invalid;  // whether any box or score was not finite, or a side negative
};

struct alignas(16) Key {
  int64_t group;  // only boxes of one group suppress each other
  float score;
  int index;  // breaks ties
};

// The upright rectangle around a box, a little enlarged so that rounding never parts two that touch.
struct alignas(16) Extent {
  float x, y, reach_x, reach_y;

  __device__ __forceinline__ Bounds<float> bounds() const {
    return {x - reach_x, y - reach_y, x + reach_x, y + reach_y};
  }
};

enum State : int { kUndecided, kKept, kSuppressed };

// A long list's spatial index has a tree for each run of kTreeBoxes places: a warp of branches, each with a warp of
// leaves, each with a warp of boxes that lie near each other.
constexpr int kTreeBoxes = kWarp * kWarp * kWarp;

// A box has a slot (where it was put, in any order), a rank (by falling score) and a place (by group, then by rank).
struct Candidates {
  int capacity;
  Counters* counters;
  Key* keys;          // by slot
  Extent* extents;    // by place
  Box<float>* boxes;  // by place
  float* fields;      // by slot, kBoxFields each
  int* slots;         // by place
  int* group_starts;  // by place
  int* states;        // by place
  int* places;        // by rank
  // The rest are for long lists only.
  int* by_position;  // the places of each tree, in the order of its leaves
  int* scratch;
  Bounds<float> *leaves, *branches;

  SKYSIFT_HOST_DEVICE int branch_count() const { return ((capacity - 1) / kTreeBoxes + 1) * kWarp; }
  SKYSIFT_HOST_DEVICE int leaf_count() const { return branch_count() * kWarp; }

  // The first of `lists` lists in `workspace`, all made empty.
  static Candidates emptied(void* workspace, int lists, int capacity, cudaStream_t stream);

  __device__ __forceinline__ Candidates list(int which) const {
    const size_t skip = size_t(which) * capacity;
    return {capacity, counters + which, keys + skip, extents + skip, boxes + skip, fields + kBoxFields * skip,
            slots + skip, group_starts + skip, states + skip, places + skip, by_position + skip, scratch + skip,
            leaves + size_t(which) * leaf_count(), branches + size_t(which) * branch_count()};
  }
  __device__ __forceinline__ void put(int slot, const Key& key, const float* box) const {
    bool valid = std::isfinite(key.score) && box[2] >= 0 && box[3] >= 0;
#pragma unroll
    for (int i = 0; i < kBoxFields; ++i) valid &= std::isfinite(box[i]);
    // A NaN has no rank, so a harmless box stands in for a bad one.
    keys[slot] = {key.group, valid ? key.score : 0.0f, key.index};
#pragma unroll
    for (int i = 0; i < kBoxFields; ++i) fields[size_t(slot) * kBoxFields + i] = valid ? box[i] : 0.0f;
    if (!valid) counters->invalid = 1;
  }
};

// Each fills in all that is by place or by rank, and `sort_long` also builds the spatial index.
void sort_short(const Candidates& candidates, int lists, cudaStream_t stream);
void sort_long(const Candidates& candidates, int lists, cudaStream_t stream);

// Sorts each list, and decides which of its boxes are kept. `is_long` changes only the time that this takes.
void suppress(const Candidates& candidates, int lists, bool is_long, const Rule& rule, cudaStream_t stream);

// The whole block calls `emit(position, slot)` for the kept boxes of one list, best first.
template <typename Emit>
static __device__ __forceinline__ void gather_kept(const Candidates& list, Summary* summary, Emit emit) {
  __shared__ int kept_by_warp[kWarps];
  const int count = list.counters->count, warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  int total = 0;
  for (int first = 0; first < count; first += kBlock) {
    const int rank = first + threadIdx.x, place = rank < count ? list.places[rank] : -1;
    const bool kept = place >= 0 && list.states[place] == kKept;
    const unsigned votes = __ballot_sync(kAllLanes, kept);
    if (lane == 0) kept_by_warp[warp] = __popc(votes);
    __syncthreads();
    int position = total + __popc(votes & ((1u << lane) - 1));
    for (int other = 0; other < kWarps; ++other) {
      if (other < warp) position += kept_by_warp[other];
      total += kept_by_warp[other];
    }
    if (kept) emit(position, list.slots[place]);
    __syncthreads();
  }
  if (threadIdx.x == 0) *summary = {total, list.counters->invalid};
}

}  // namespace skysift::cuda
