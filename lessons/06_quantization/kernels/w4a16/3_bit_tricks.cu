// W4A16, step 3: unpack with bit tricks.
//
// A shift, a mask, a subtraction and a conversion for each weight keep the integer units busier
// than the memory. But in the float 2^23 the mantissa's last bit is worth 1, so with a nibble in
// its low bits it is 2^23 + nibble. 2^19 does the same for the next four bits, where they lie. One
// logic instruction and one float subtraction remain.
//
// Block: 4 warps. Grid: a warp for each element of y. x is [k], words is [n, k / 8] and y is [n].
#include <hpclab/pack.cuh>
#include <hpclab/reduce.cuh>

using namespace hpclab;

// (bits & mask) | magic. Given two constants, the compiler would make two instructions of it.
__device__ unsigned insert(unsigned bits, unsigned mask, unsigned magic) {
  unsigned result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(magic));
  return result;
}

// Nibble i of a word, less 8. The upper four move down first, to be inside the mantissa.
__device__ float unpack(unsigned word, int i) {
  int place = i % 4 * 4;
  float magic = 1 << (23 - place);
  unsigned bits = insert(word >> i / 4 * 16, 0xf << place, __float_as_uint(magic));
  return __uint_as_float(bits) - (magic + 8);
}

extern "C" __global__ void gemv(const bfloat16* x, const unsigned* words, const float* scales,
                                bfloat16* y, int k) {
  int row = (blockIdx.x * blockDim.x + threadIdx.x) / WARP, lane = threadIdx.x % WARP;
  words += row * (k / 8) + lane, scales += row * (k / 128) + lane / 16, x += 8 * lane;
  float sum = 0.0f;
#pragma unroll 4
  for (int turn = 0; turn < k / 256; ++turn) {
    unsigned word = words[turn * WARP];
    auto inputs = Pack<bfloat16>::load(x + turn * 256);
    float unscaled = 0.0f;
    for (int i = 0; i < 8; ++i) unscaled += unpack(word, i) * inputs[i];
    sum += scales[turn * 2] * unscaled;
  }
  sum = warp_reduce(sum, Add{});
  if (lane == 0) y[row] = bfloat16(sum);
}
