// The second kernel of steps 1 and 2: from integer sums back to real numbers.
//
// All terms of a sum have the same two scales, so those can be applied once, after it.
//
// Thread: 4 neighbours of a row. Grid: x runs along a row, and y over the rows.
#pragma once

#include <hpclab/pack.cuh>

extern "C" __global__ void rescale(const int* sums, const float* a_scales, const float* b_scales,
                                   const hpclab::bfloat16* bias, hpclab::bfloat16* c, int n) {
  using namespace hpclab;
  int row = blockIdx.y, column = (blockIdx.x * blockDim.x + threadIdx.x) * 4;
  if (column >= n) return;
  auto four = Pack<int, 4>::load(&sums[row * n + column]);
  auto scales = Pack<float, 4>::load(&b_scales[column]);
  auto addends = Pack<bfloat16, 4>::load(&bias[column]);
  float values[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) values[i] = four[i] * a_scales[row] * scales[i] + addends[i];
  Pack<bfloat16, 4>::round(values).store(&c[row * n + column]);
}
