// The weight gradient of a 3x3 layer, from patches: step 2's idea, with the pixels as K.
//
// A block sums all nine taps of up to 64 filters and 64 channels, over its share of the 8x8 tiles.
// A row of three taps is one wgmma that is 192 wide, since B's three slabs may overlap: each is the
// same pixels, one line further on. The images are whole tiles, so no pixel meets a zero that it
// should not, which would turn an infinity into NaN.
//
// Block: a consumer warpgroup for each row of taps, and a producer warp. Grid: parts of the tiles,
// by chunks of channels.
// Needs: sm_90a
#include <hpclab/dependent_launch.cuh>
#include <hpclab/pipeline.cuh>

#include "../../../04_convolution/kernels/problem.cuh"
#include "patch.cuh"

namespace hopper {

using namespace hpclab;

constexpr int SIDE = 8, CHUNK = 64, STAGES = 8;

// `tiles` is [images, down, along]. `partials` is a contiguous [parts, filters, taps, channels],
// whose channels are whole chunks.
template <class T>
__global__ void __launch_bounds__(3 * WARPGROUP + 32, 1)
    patch_gradient(const __grid_constant__ TensorMap gradient,
                   const __grid_constant__ TensorMap images, float* partials, conv::Box<3> tiles,
                   int count, int padding_y, int padding_x, int filters) {
  struct Stage {
    OperandTile<T, CHUNK, Major::MN> gradient;
    Patch<T, SIDE> patch;
  };
  using Ring = Pipeline<Stage, STAGES>;
  extern __shared__ __align__(1024) unsigned char bytes[];
  Stage* stages = reinterpret_cast<Stage*>(bytes);
  Ring ring{stages, *reinterpret_cast<typename Ring::Barriers*>(stages + STAGES)};
  ring.init(3 * 4);
  wait_for_previous_kernel();
  let_next_kernel_start();
  int warpgroup = warpgroup_index(), channel = blockIdx.y * CHUNK;

  if (warpgroup == 3) {
    if (threadIdx.x % 32 != 0) return;
    for (int index = blockIdx.x; index < count; index += gridDim.x) {
      auto tile = tiles.position(index);
      int x = tile.at[2] * SIDE, y = tile.at[1] * SIDE, image = tile.at[0];
      auto load = [&](Stage& stage, Mbarrier& full) {
        load_box(&stage.gradient, gradient, full, 0, x, y, image);
        load_box(&stage.patch, images, full, channel, x - padding_x, y - padding_y, image);
      };
      ring.produce(load, sizeof(Stage::gradient) + Patch<T, SIDE>::BYTES);
    }
    return;
  }

  WarpgroupSums<3 * CHUNK> sums = {};
  int running = -1;
  for (int index = blockIdx.x; index < count; index += gridDim.x) {
    int stage = ring.acquire();
    wgmma_begin(sums);
#pragma unroll
    for (int slice = 0; slice < SIDE / 2; ++slice) {
      wgmma_by_descriptors<T, Major::MN, Major::MN>(
          sums, stages[stage].gradient.descriptor(0, slice),
          stages[stage].patch.three_taps(2 * slice + warpgroup));
    }
    wgmma_commit();
    wgmma_wait<1>();
    if (running >= 0) ring.release(running);
    running = stage;
  }
  wgmma_wait(sums);

  long long channels = gridDim.y * CHUNK;
#pragma unroll
  for (int i = 0; i < sums.COUNT; i += 2) {
    int row = sums.row(i), tap = 3 * warpgroup + i / (CHUNK / 2);
    float* to = partials + (((long long)blockIdx.x * filters + row) * 9 + tap) * channels + channel;
    if (row < filters)
      Pack<float, 2>{sums[i], sums[i + 1]}.store(to + sums.column(i % (CHUNK / 2)));
  }
}

}  // namespace hopper
