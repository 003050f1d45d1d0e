// Exercise zero_points: use all 256 codes.
//
// x is [groups, 32], and its values are often all of one sign. Give each group unsigned codes from
// 0 to 255, a scale and a zero point, such that x is about (code - zero point) * scale.
//
// `low` and `high` are the least and the greatest of a group's values and 0, which must stay exact.
// The scale is (high - low) / 255. The zero point is -low / scale, rounded. A code is x / scale,
// rounded, plus the zero point, and at most 255. Ties go to even. No group is all zeros. codes has
// x's shape, and scales and zeros have an element for each group.
//
// Block: a warp. Grid: a block for each group.
//
// Budget: each element of x read once; no shared memory.
#include <hpclab/reduce.cuh>

using namespace hpclab;

extern "C" __global__ void zero_points(const float* x, unsigned char* codes, float* scales,
                                       unsigned char* zeros) {
  int at = blockIdx.x * WARP + threadIdx.x;
  float value = x[at];

  // Your code here. `warp_reduce(value, Max{})` gives every lane the greatest value.
}
