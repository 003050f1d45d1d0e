// RMSNorm and quantizing, step 2: round the row while it is still in registers.
//
// Both kernels held the same row in the same way, so they join. 3 bytes move for each element,
// fewer than the 4 of RMSNorm alone.
//
// Block: 128 threads hold a row of 4096. Grid: a block for each row.
#include "../quantize/held_row.cuh"

__device__ Row normalized(Row row, const bfloat16* weight, float eps) {
  __shared__ float partials[THREADS / WARP];
  float squares = 0.0f;
#pragma unroll
  for (auto pack : row.packs) {
#pragma unroll
    for (int i = 0; i < N; ++i) squares += pack[i] * pack[i];
  }
  float rstd = rsqrtf(block_reduce<THREADS>(squares, Add{}, partials) / 4096 + eps);
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    auto gain = Pack<bfloat16>::load(weight + col_of(p));
    float y[N];
#pragma unroll
    for (int i = 0; i < N; ++i) y[i] = row.packs[p][i] * rstd * gain[i];
    row.packs[p] = Pack<bfloat16>::round(y);
  }
  return row;
}

__global__ void rms_norm_quantize(const bfloat16* x, const bfloat16* weight, signed char* values,
                                  float* scales, float eps) {
  normalized(Row::load(x), weight, eps).store_quantized(values, scales);
}
