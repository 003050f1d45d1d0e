// Solution to nine_taps. The coordinates name a window's corner in the input, and are the same for
// all nine copies. Only the offsets change, and the map's bounds apply to the corner alone.
//
// Needs: sm_90
#include <hpclab/im2col.cuh>

using namespace hpclab;

constexpr int PIXELS = 32, TAPS = 9;

// `rows` and `cols` are those of an output image, and `pixels` counts the outputs in all images.
extern "C" __global__ void nine_taps(const __grid_constant__ TensorMap x, const float* w,
                                     int stride, int padding, int dilation, float* y, int pixels,
                                     int rows, int cols) {
  __shared__ alignas(128) float4 taps[TAPS][PIXELS];
  __shared__ Mbarrier landed;
  int first = blockIdx.x * PIXELS;
  if (threadIdx.x == 0) {
    landed.init(1);
    publish_barriers();
    landed.arrive_expecting(sizeof(taps));
    int col = first % cols, row = first / cols % rows, image = first / cols / rows;
    Window corner{col * stride - padding, row * stride - padding, image};
    for (int tap = 0; tap < TAPS; ++tap) {
      load_taps(taps[tap], x, landed, 0, corner, tap % 3 * dilation, tap / 3 * dilation);
    }
  }
  __syncthreads();
  landed.wait(0);

  float sum = 0.0f;
  for (int tap = 0; tap < TAPS; ++tap) {
    float4 pixel = taps[tap][threadIdx.x], weight = reinterpret_cast<const float4*>(w)[tap];
    sum += pixel.x * weight.x + pixel.y * weight.y + pixel.z * weight.z + pixel.w * weight.w;
  }
  if (first + threadIdx.x < pixels) y[first + threadIdx.x] = sum;
}
