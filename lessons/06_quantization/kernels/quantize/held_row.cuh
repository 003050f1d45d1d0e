// Step 3 of the row ladder in three parts, for the steps that fuse something in between.
//
// Block: 128 threads hold a row of 4096, four packs each. Grid: a block for each row.
#pragma once

#include "scaling.cuh"

constexpr int THREADS = 128, PACKS = 4, N = 8;

// Where this thread's pack `p` lies in its row, and in the matrix.
__device__ inline int col_of(int p) { return (p * THREADS + threadIdx.x) * N; }
__device__ inline int place_of(int p) { return blockIdx.x * (PACKS * THREADS * N) + col_of(p); }

struct Row {
  Pack<bfloat16> packs[PACKS];

  static __device__ Row load(const bfloat16* x) {
    Row row;
#pragma unroll
    for (int p = 0; p < PACKS; ++p) row.packs[p] = Pack<bfloat16>::load(x + place_of(p));
    return row;
  }

  __device__ void store(bfloat16* y) const {
#pragma unroll
    for (int p = 0; p < PACKS; ++p) packs[p].store(y + place_of(p));
  }

  __device__ void store_quantized(signed char* values, float* scales) const {
    __shared__ Range<true> partials[THREADS / WARP];
    Range<true> range = {};
#pragma unroll
    for (int p = 0; p < PACKS; ++p) range.cover(packs[p]);
    auto scaler = Scaler<Int8>::fit<float>(block_reduce<THREADS>(range, Add{}, partials));
#pragma unroll
    for (int p = 0; p < PACKS; ++p)
      scaler.encode(packs[p]).store(code_at<Int8>(values, place_of(p)));
    if (threadIdx.x == 0) scales[blockIdx.x] = scaler.scale;
  }
};
