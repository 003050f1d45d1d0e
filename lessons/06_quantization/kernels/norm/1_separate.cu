// RMSNorm and quantizing, step 1: a kernel for each.
//
// The normal rows are written as bfloat16 only to be read back: 7 bytes move for each element.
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

__global__ void rms_norm(const bfloat16* x, const bfloat16* weight, bfloat16* y, float eps) {
  normalized(Row::load(x), weight, eps).store(y);
}

__global__ void quantize(const bfloat16* y, signed char* values, float* scales) {
  Row::load(y).store_quantized(values, scales);
}
