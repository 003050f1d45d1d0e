// W4A16, step 2: dequantize in registers, inside the GEMV.
//
// Only the nibbles and their scales cross the memory bus. The weights of a word share a scale, so
// it multiplies their sum and not each of them.
//
// Block: 4 warps. Grid: a warp for each element of y. x is [k], words is [n, k / 8] and y is [n].
#include <hpclab/pack.cuh>
#include <hpclab/reduce.cuh>

using namespace hpclab;

// Nibble i of a word, less 8.
__device__ float unpack(unsigned word, int i) { return int(word >> 4 * i & 0xf) - 8; }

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
