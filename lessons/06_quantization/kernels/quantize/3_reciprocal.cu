// A scale a row, step 3: divide once a row, and lose no bit by it.
//
// A division is about ten instructions and a branch. x * (1 / scale) is one, but it rounds twice,
// and so sends some ties to the wrong code. Two fused multiply-adds mend that: the first finds what
// the quotient left over, exactly, and the second adds its share (Markstein, 1990).
//
// Block: 128 threads hold a row, four packs each, which fixes the width. Grid: a block for each
// row.
#include <hpclab/pack.cuh>
#include <hpclab/reduce.cuh>

using namespace hpclab;

constexpr int THREADS = 128, PACKS = 4, N = 8;
constexpr float LEAST_SCALE = 0x1p-64f;  // or a row of zeros would divide 0 by 0

__device__ float divide(float x, float scale, float inverse) {
  float quotient = x * inverse;
  float remainder = fmaf(-quotient, scale, x);
  return fmaf(remainder, inverse, quotient);
}

__global__ void quantize(const bfloat16* x, signed char* values, float* scales, int width) {
  __shared__ float partials[THREADS / WARP];
  x += blockIdx.x * width + threadIdx.x * N;
  values += blockIdx.x * width + threadIdx.x * N;

  Pack<bfloat16> row[PACKS];
  float largest = 0.0f;
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    row[p] = Pack<bfloat16>::load(x + p * THREADS * N);
#pragma unroll
    for (int i = 0; i < N; ++i) largest = fmaxf(largest, fabsf(row[p][i]));
  }
  float scale = fmaxf(block_reduce<THREADS>(largest, Max{}, partials) / 127, LEAST_SCALE);
  float inverse = 1.0f / scale;

#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    Pack<signed char, N> codes;
#pragma unroll
    for (int i = 0; i < N; ++i) codes.items[i] = __float2int_rn(divide(row[p][i], scale, inverse));
    codes.store(values + p * THREADS * N);
  }
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
}
