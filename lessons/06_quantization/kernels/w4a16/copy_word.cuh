// `cp.async` for one word, where async_copy.cuh moves 16 bytes.
#pragma once

#include <hpclab/async_copy.cuh>

namespace w4a16 {

// `to` is a shared address, and both are multiples of 4. It reads `bytes`, and the rest is zero.
__device__ inline void copy_word_async(unsigned to, const void* from, unsigned bytes = 4) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(bytes)
               : "memory");
#else
  unsigned word = bytes == 4 ? *static_cast<const unsigned*>(from) : 0;
  for (int i = 0; i < bytes % 4; ++i) word |= static_cast<const unsigned char*>(from)[i] << 8 * i;
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(word) : "memory");
#endif
}

}  // namespace w4a16
