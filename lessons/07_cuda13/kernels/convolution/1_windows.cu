// Hopper convolution, step 1: TMA fetches the windows.
//
// Lesson 04's threads worked out an address and a mask for every 16 bytes of the windows' matrix.
// In im2col mode TMA does that: given a first window and a tap, it walks through the windows that
// follow, and loads zeros for the padding. The rest is this lesson's GEMM, with a stage for each
// tap. The layer is 3x3, NHWC, with 64 channels and 64 filters.
//
// Block: a producer warpgroup, and three consumers of 64 pixels each. Grid: a block an SM.
// Needs: sm_90a
#include <hpclab/im2col.cuh>
#include <hpclab/outbox.cuh>
#include <hpclab/pipeline.cuh>
#include <hpclab/wgmma.cuh>

using namespace hpclab;

constexpr int TAPS = 9, FILTERS = 64, CONSUMERS = 3, PIXELS = 64 * CONSUMERS, STAGES = 6;

struct Stage {
  OperandTile<bfloat16, PIXELS> pixels;
  OperandTile<bfloat16, FILTERS> filters;
};
using Ring = Pipeline<Stage, STAGES>;

__global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    convolve(const __grid_constant__ TensorMap images, const __grid_constant__ TensorMap filters,
             const __grid_constant__ TensorMap out, int pixels, int height, int width) {
  extern __shared__ Stage stages[];
  __shared__ Ring::Barriers barriers;
  Ring ring{stages, barriers};
  ring.init(4 * CONSUMERS);
  int warpgroup = warpgroup_index();

  if (warpgroup == CONSUMERS) {
    if (threadIdx.x % WARPGROUP != 0) return;
    for (int pixel = blockIdx.x * PIXELS; pixel < pixels; pixel += gridDim.x * PIXELS) {
      Window first{pixel % width - 1, pixel / width % height - 1, pixel / width / height};
      for (int tap = 0; tap < TAPS; ++tap) {
        ring.produce([&](Stage& stage, Mbarrier& full) {
          load_taps(&stage.pixels, images, full, 0, first, tap % 3, tap / 3);
          load_box(&stage.filters, filters, full, tap * 64, 0);
        });
      }
    }
    return;
  }

  int warp = threadIdx.x / 32;
  Outbox<bfloat16, 1> outbox{reinterpret_cast<Parcel<bfloat16>*>(stages + STAGES) + warp};
  for (int pixel = blockIdx.x * PIXELS; pixel < pixels; pixel += gridDim.x * PIXELS) {
    WarpgroupSums<FILTERS> sums = {};
    int running = 0;
    for (int tap = 0; tap < TAPS; ++tap) {
      int stage = ring.acquire();
      wgmma_begin(sums);
      wgmma(sums, stages[stage].pixels, warpgroup * 64, stages[stage].filters, 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (tap > 0) ring.release(running);
      running = stage;
    }
    wgmma_wait(sums);
    ring.release(running);
    outbox.take().fill([&](int i) { return sums[i]; });
    outbox.send(out, 0, pixel + warp * 16, 0);
  }
  outbox.close();
}
