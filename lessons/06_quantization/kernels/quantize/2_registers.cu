// A scale a row, step 2: read the row once, in packs, and keep it in registers.
//
// Eight values come in one load of 16 bytes, and their codes leave in one store of 8.
//
// Block: 128 threads hold a row, four packs each, which fixes the width. Grid: a block for each
// row.
#include <hpclab/pack.cuh>
#include <hpclab/reduce.cuh>

using namespace hpclab;

constexpr int THREADS = 128, PACKS = 4, N = 8;
constexpr float LEAST_SCALE = 0x1p-64f;  // or a row of zeros would divide 0 by 0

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

#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    Pack<signed char, N> codes;
#pragma unroll
    for (int i = 0; i < N; ++i) codes.items[i] = __float2int_rn(row[p][i] / scale);
    codes.store(values + p * THREADS * N);
  }
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
}
