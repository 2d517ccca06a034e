// The oriented box, shared by the CPU and CUDA code. python/skysift/core/boxes.py states the convention.
#pragma once

#include <cmath>

#ifdef __CUDACC__
#define SKYSIFT_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define SKYSIFT_HOST_DEVICE inline
#endif

namespace skysift {

constexpr int kBoxFields = 5;  // cx, cy, w, h, angle

// std::min, std::max and std::clamp are not device functions.
template <typename T>
SKYSIFT_HOST_DEVICE T lesser(T a, T b) { return b < a ? b : a; }
template <typename T>
SKYSIFT_HOST_DEVICE T greater(T a, T b) { return a < b ? b : a; }
template <typename T>
SKYSIFT_HOST_DEVICE T clamped(T value, T low, T high) { return lesser(greater(value, low), high); }

// An upright rectangle.
template <typename T>
struct Bounds {
  T left, top, right, bottom;

  SKYSIFT_HOST_DEVICE bool overlaps(const Bounds& other) const {
    return (left < other.right) & (other.left < right) & (top < other.bottom) & (other.top < bottom);
  }
  SKYSIFT_HOST_DEVICE Bounds joined(const Bounds& other) const {
    return {lesser(left, other.left), lesser(top, other.top), greater(right, other.right),
            greater(bottom, other.bottom)};
  }
};

// A box with its trigonometry done, since each box meets many others.
template <typename T>
struct Box {
  T x, y, half_w, half_h, cos, sin;

  template <typename Field>
  SKYSIFT_HOST_DEVICE static Box from_fields(const Field* fields) {
    const T angle = fields[4];
    return {T(fields[0]), T(fields[1]), T(fields[2]) / 2, T(fields[3]) / 2, std::cos(angle), std::sin(angle)};
  }
  SKYSIFT_HOST_DEVICE T area() const { return 4 * half_w * half_h; }
  // Half the width and height of the upright rectangle around the box.
  SKYSIFT_HOST_DEVICE T reach_x() const { return half_w * std::fabs(cos) + half_h * std::fabs(sin); }
  SKYSIFT_HOST_DEVICE T reach_y() const { return half_w * std::fabs(sin) + half_h * std::fabs(cos); }
  SKYSIFT_HOST_DEVICE Bounds<T> bounds() const {
    return {x - reach_x(), y - reach_y(), x + reach_x(), y + reach_y()};
  }
  // This box as seen from `frame`, in which `frame` itself is upright at the origin.
  SKYSIFT_HOST_DEVICE Box seen_from(const Box& frame) const {
    const T dx = x - frame.x, dy = y - frame.y;
    const bool parallel = cos == frame.cos && sin == frame.sin;  // exact, so that a box's IoU with itself is 1
    return {dx * frame.cos + dy * frame.sin,
            dy * frame.cos - dx * frame.sin,
            half_w,
            half_h,
            parallel ? T(1) : cos * frame.cos + sin * frame.sin,
            parallel ? T(0) : sin * frame.cos - cos * frame.sin};
  }
};

}  // namespace skysift
