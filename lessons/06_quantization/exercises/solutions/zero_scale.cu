// A solution to zero_scale: give the scale a floor.
//
// A test for zero is not enough: a scale of 1e-40 is not zero, and its inverse is still infinite.
// Adding a small number to every scale would change the rows that were right. A floor mends both,
// with no branch.
#include <hpclab/reduce.cuh>

using namespace hpclab;

constexpr float LEAST_SCALE = 0x1p-64f;

extern "C" __global__ void zero_scale(const float* x, float* y, float* scales, int cols) {
  x += blockIdx.x * cols;
  y += blockIdx.x * cols;

  float largest = 0.0f;
  for (int col = threadIdx.x; col < cols; col += WARP) largest = fmaxf(largest, fabsf(x[col]));
  largest = warp_reduce(largest, Max{});

  float scale = fmaxf(largest / 7, LEAST_SCALE);
  float inverse = 1.0f / scale;
  for (int col = threadIdx.x; col < cols; col += WARP) y[col] = rintf(x[col] * inverse) * scale;
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
}
