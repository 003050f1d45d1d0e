// Exercise nine_taps: ask TMA for the windows of a strided, dilated convolution.
//
// This applies one 3x3 filter to NHWC images of four channels. The map is in im2col mode, and its
// box is 32 pixels. It knows the stride and where the windows may lie, but not where this block's
// run of them begins, nor the taps. Start a copy for each tap with
//
//   load_taps(to, map, landed, first_channel, Window{x, y, image}, dx, dy);
//
// The `Window` is the top left pixel of the run's first window, in the input, where the padding
// has negative coordinates. `dx` and `dy` are the tap's distance from that corner, in pixels.
//
// Block: 32 threads, an output each. Grid: a block for each 32 outputs, across rows and images.
//
// Budget: uses TMA; at most 1 barrier.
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
    // TODO: fill taps[3 * r + s] with the tap in row r and column s of each window.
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
