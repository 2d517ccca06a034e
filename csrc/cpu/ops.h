// The CPU operations, over plain row-major arrays. Callers have checked that all values are finite.
#pragma once

#include <cstdint>
#include <vector>

#include "geometry/decode.h"
#include "geometry/overlap.h"

namespace skysift::cpu {

// Fills `out` (count_a, count_b) from boxes (count, 5).
void iou_matrix(const double* a, int64_t count_a, const double* b, int64_t count_b, double* out);

// Greedy NMS within each group. Returns the kept indices by falling score, and by rising index among ties.
std::vector<int64_t> nms(const double* boxes, const double* scores, const int64_t* groups, int64_t count,
                         double threshold, Metric metric);

struct Candidates {
  std::vector<float> boxes, scores;
  std::vector<int64_t> class_ids;
};

// Appends the best class of each cell of `head` (rows, columns, channels) that scores at least `min_score`.
void decode(const float* head, int rows, int columns, int channels, const Level& level, float min_score,
            Candidates& out);

// Quadrilaterals (count, 4, 2), wound either way and not always convex, each in a group.
struct Quads {
  const double* corners;
  const int64_t* groups;
  int64_t count;
};

struct Intersections {
  std::vector<int64_t> first, second;
  std::vector<double> areas;
};

// Every pair from one group that shares some area.
Intersections intersections(const Quads& first, const Quads& second);

// Copies `rows` runs of `bytes`, for a reader other than this core. Strides are in bytes.
void copy_rows(uint8_t* to, int64_t to_stride, const uint8_t* from, int64_t from_stride, int64_t rows, int64_t bytes);

}  // namespace skysift::cpu
