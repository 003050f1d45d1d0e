// Exercise zero_scale: survive a row of zeros.
//
// This kernel rounds each row of x, [rows, cols], to the codes -7 to 7 and restores it, so that a
// model can try int4 out in floats. It writes the result to y, and each row's scale to scales. It
// passes on random rows, but turns a row of zeros, as in a padded batch, into NaN. Repair it: a
// scale is the row's largest magnitude over 7, but never less than LEAST_SCALE. Rows of tiny values
// must work too.
//
// Block: a warp. Grid: a block for each row.
//
// Budget: coalesced loads; each element of y written once.
#include <hpclab/reduce.cuh>

using namespace hpclab;

constexpr float LEAST_SCALE = 0x1p-64f;

extern "C" __global__ void zero_scale(const float* x, float* y, float* scales, int cols) {
  x += blockIdx.x * cols;
  y += blockIdx.x * cols;

  float largest = 0.0f;
  for (int col = threadIdx.x; col < cols; col += WARP) largest = fmaxf(largest, fabsf(x[col]));
  largest = warp_reduce(largest, Max{});

  float scale = largest / 7;
  float inverse = 1.0f / scale;
  for (int col = threadIdx.x; col < cols; col += WARP) y[col] = rintf(x[col] * inverse) * scale;
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
}
