// Copying a window out of an image. That waits on memory, so prefetching and streaming stores beat a memcpy a row.
#include <cstring>

#include "cpu/ops.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace skysift::cpu {

void copy_rows(uint8_t* to, int64_t to_stride, const uint8_t* from, int64_t from_stride, int64_t rows, int64_t bytes) {
  for (int64_t row = 0; row < rows; ++row) {
    uint8_t* target = to + row * to_stride;
    const uint8_t* source = from + row * from_stride;
    int64_t done = 0;
#ifdef __SSE2__
    constexpr int kCacheLine = 64, kVector = sizeof(__m128i);
    const uint8_t* next = row + 1 < rows ? source + from_stride : source;  // the processor does not foresee this jump
    for (; reinterpret_cast<uintptr_t>(target) % kVector == 0 && done + kCacheLine <= bytes; done += kCacheLine) {
      _mm_prefetch(reinterpret_cast<const char*>(next + done), _MM_HINT_T0);
      for (int64_t at = done; at < done + kCacheLine; at += kVector) {
        // A streaming store does not first read the line that it overwrites.
        const __m128i values = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + at));
        _mm_stream_si128(reinterpret_cast<__m128i*>(target + at), values);
      }
    }
#endif
    std::memcpy(target + done, source + done, bytes - done);
  }
#ifdef __SSE2__
  _mm_sfence();
#endif
}

}  // namespace skysift::cpu
