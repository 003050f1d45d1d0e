// The last step of a gradient that was summed before its factor was known.
#include "pointwise.cuh"

namespace op {

// A divisor of zero is that of a mean over no rows, whose gradient is zero.
__device__ float rescale(float sum, float grad, float divisor, float factor) {
  return sum * (divisor == 0.0f ? 0.0f : grad / divisor * factor);
}

}  // namespace op
