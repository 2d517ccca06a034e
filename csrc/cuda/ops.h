// The CUDA operations, over pointers to device memory. Callers have checked shapes and types.
// Each only enqueues work on `stream`: none allocates or waits, so all can be captured in a graph.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <vector>

#include "geometry/decode.h"
#include "geometry/overlap.h"

namespace skysift::cuda {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw Error(cudaGetErrorString(status));
}

// Launches a kernel that does nothing. It throws if this module has no code that the current device can run.
void launch_nothing(cudaStream_t stream);

enum class Type { kFloat16, kFloat32, kInt32, kInt64 };

// A (batch, channels, rows, columns) feature map. Strides are in elements, and all offsets fit in an int.
struct Map {
  void* data;
  int batch, channels, rows, columns;
  int batch_stride, channel_stride, row_stride, column_stride;
};

// python/skysift/models/fused.py defines the next four.
constexpr int kMaxSources = 4;
void asff_fuse(Type type, const std::vector<Map>& sources, const std::vector<Map>& logits,
               const std::vector<int>& factors, const Map& out, cudaStream_t stream);
// With `window` 0, `splits` blocks share each image. More than one need `scratch`, (batch, splits, channels, 2) floats.
void cbam_channel_pool(Type type, const Map& x, int cell, int window, const Map& mean, const Map& peak, int splits,
                       void* scratch, cudaStream_t stream);
void cbam_spatial_pool(Type type, const Map& x, const Map& gate, int cell, const Map& out, cudaStream_t stream);
void cbam_gate(Type type, const Map& x, const Map& gate, const Map& logits, int cell, const Map& out,
               cudaStream_t stream);

// A matrix or a vector of any type. Strides are in elements.
struct Table {
  const void* data;
  Type type;
  int64_t row_stride, column_stride;
};

struct Rule {
  double threshold;
  Metric metric;
};

// What is known of one list of boxes when NMS ends. With `invalid` set, the rest means nothing.
struct Summary {
  int32_t kept, invalid;
};

struct alignas(16) Detection {
  float box[kBoxFields], score;
  int32_t class_id, cell;  // cells are counted through the heads in turn
};

// One contiguous (images, rows, columns, channels) output of the network.
struct Head {
  const void* data;
  int rows, columns;
  Level level;
};

// The size of the 16-byte aligned `workspace` for `lists` lists of up to `capacity` boxes.
size_t nms_workspace_bytes(int lists, int capacity);

// Greedy NMS within each class of each image; `image_ids.data` may be null. Writes the kept indices, best first.
void nms(const Table& boxes, const Table& scores, const Table& class_ids, const Table& image_ids, int count,
         const Rule& rule, void* workspace, int64_t* kept, Summary* summary, cudaStream_t stream);

// Decoding, then NMS. An image's capacity is its number of cells, and `found` is (images, capacity), best first.
// `found` and `summaries` are only written, and only as far as boxes are kept, so they can be pinned host memory.
void detect(Type type, const std::vector<Head>& heads, int images, int channels, float min_score, const Rule& rule,
            void* workspace, Detection* found, Summary* summaries, cudaStream_t stream);

}  // namespace skysift::cuda
