// CUDA's half type, over the host compiler's own.
#pragma once

struct __half {
  _Float16 value;
};

inline float __half2float(__half half) { return half.value; }
inline __half __float2half_rn(float value) { return {_Float16(value)}; }
