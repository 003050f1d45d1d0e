// A scale a row, step 1: one block finds a row's largest magnitude, and then rounds the row.
//
// A row's scale needs no other block, so one kernel does it all, and a large value in one row no
// longer coarsens the others. The second read of the row comes from the caches.
//
// Block: 128 threads take a row, an element at a time. Grid: a block for each row.
#include <hpclab/pack.cuh>
#include <hpclab/reduce.cuh>

using namespace hpclab;

constexpr int THREADS = 128;
constexpr float LEAST_SCALE = 0x1p-64f;  // or a row of zeros would divide 0 by 0

__global__ void quantize(const bfloat16* x, signed char* values, float* scales, int width) {
  __shared__ float partials[THREADS / WARP];
  x += blockIdx.x * width;
  values += blockIdx.x * width;

  float largest = 0.0f;
  for (int col = threadIdx.x; col < width; col += THREADS) {
    largest = fmaxf(largest, fabsf(float(x[col])));
  }
  float scale = fmaxf(block_reduce<THREADS>(largest, Max{}, partials) / 127, LEAST_SCALE);

  for (int col = threadIdx.x; col < width; col += THREADS) {
    values[col] = __float2int_rn(float(x[col]) / scale);
  }
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
}
