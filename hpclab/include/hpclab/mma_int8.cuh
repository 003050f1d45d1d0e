// `mma.sync` for int8. With it, the warp and block products of the other headers take integers.
//
// A slice is 32 bytes of k for every type, so the fragments lie as float16's do, with twice the
// elements in each register. The sums are exact 32-bit integers.
#pragma once

#include <hpclab/mma_instruction.cuh>

namespace hpclab {

template <>
struct Mma<signed char> {
  using Sum = int;

  static __device__ void run(Sum (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else  // Turing takes half the rows and half the slice at a time
#pragma unroll
    for (int block = 0; block < 4; ++block) {
      asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                   : "+r"(sums[block % 2 * 2]), "+r"(sums[block % 2 * 2 + 1])
                   : "r"(a[block]), "r"(block / 2 ? b1 : b0));
    }
#endif
  }
};

}  // namespace hpclab
