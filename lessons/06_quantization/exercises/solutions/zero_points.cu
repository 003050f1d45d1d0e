// A solution to zero_points: two reductions, and the zero point added after the rounding.
//
// Added before it, an odd zero point would send each tie the other way. The zero point and the
// highest value may both round up, and then their sum is 256: hence the clamp.
#include <hpclab/reduce.cuh>

using namespace hpclab;

extern "C" __global__ void zero_points(const float* x, unsigned char* codes, float* scales,
                                       unsigned char* zeros) {
  int at = blockIdx.x * WARP + threadIdx.x;
  float value = x[at];

  float high = fmaxf(warp_reduce(value, Max{}), 0.0f);
  float low = fminf(-warp_reduce(-value, Max{}), 0.0f);
  float scale = (high - low) / 255;
  int zero = __float2int_rn(-low / scale);
  codes[at] = min(__float2int_rn(value / scale) + zero, 255);
  if (threadIdx.x == 0) {
    scales[blockIdx.x] = scale;
    zeros[blockIdx.x] = zero;
  }
}
