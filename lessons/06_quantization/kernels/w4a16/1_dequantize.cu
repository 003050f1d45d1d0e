// W4A16, step 1: dequantize, and then multiply.
//
// This kernel writes the weights out as bfloat16, and lesson 03's GEMV reads them back. For each
// weight, half a byte is read, two are written and two are read again.
//
// Thread: one word, which holds 8 weights with the first in its low bits. 16 words share a scale.
#include <hpclab/pack.cuh>

using namespace hpclab;

extern "C" __global__ void dequantize(const unsigned* words, const float* scales, bfloat16* w) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned word = words[index];
  float scale = scales[index / 16], weights[8];
  for (int i = 0; i < 8; ++i) weights[i] = scale * (int(word >> 4 * i & 0xf) - 8);
  Pack<bfloat16>::round(weights).store(w + 8 * index);
}
