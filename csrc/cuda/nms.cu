// NMS of a caller's own arrays.
#include "cuda/candidates.cuh"
#include "cuda/pack.cuh"

namespace skysift::cuda {
namespace {

// Comparing all pairs of this many boxes costs about as much as the launches of a merge sort.
constexpr int kMostInShortList = 1 << 13;

__device__ __forceinline__ float real_at(const Table& table, int row, int column) {
  const int64_t at = row * table.row_stride + column * table.column_stride;
  if (table.type == Type::kFloat16) return widen(static_cast<const __half*>(table.data)[at]);
  return static_cast<const float*>(table.data)[at];
}

__device__ __forceinline__ int64_t id_at(const Table& table, int row) {
  const int64_t at = row * table.row_stride;
  if (table.type == Type::kInt32) return static_cast<const int32_t*>(table.data)[at];
  return static_cast<const int64_t*>(table.data)[at];
}

__global__ void __launch_bounds__(kBlock)
    list_boxes_kernel(Table boxes, Table scores, Table class_ids, Table image_ids, Candidates list) {
  const int index = thread_index();
  if (index >= list.capacity) return;
  if (index == 0) list.counters->count = list.capacity;
  int64_t group = id_at(class_ids, index);
  if (image_ids.data) {
    const int64_t image = id_at(image_ids, index);
    if (group != int32_t(group) || image != int32_t(image)) list.counters->invalid = 1;
    group = int64_t(uint64_t(image) << 32 | uint32_t(group));
  }
  float box[kBoxFields];
#pragma unroll
  for (int i = 0; i < kBoxFields; ++i) box[i] = real_at(boxes, index, i);
  list.put(index, {group, real_at(scores, index, 0), index}, box);
}

__global__ void __launch_bounds__(kBlock) gather_indices_kernel(Candidates list, int64_t* kept, Summary* summary) {
  gather_kept(list, summary, [&](int position, int slot) { kept[position] = slot; });
}

}  // namespace

void nms(const Table& boxes, const Table& scores, const Table& class_ids, const Table& image_ids, int count,
         const Rule& rule, void* workspace, int64_t* kept, Summary* summary, cudaStream_t stream) {
  const Candidates list = Candidates::emptied(workspace, 1, count, stream);
  launch(list_boxes_kernel, dim3(ceil_div(count, kBlock)), kBlock, stream, boxes, scores, class_ids, image_ids, list);
  suppress(list, 1, count > kMostInShortList, rule, stream);
  launch(gather_indices_kernel, dim3(1), kBlock, stream, list, kept, summary);
}

}  // namespace skysift::cuda
