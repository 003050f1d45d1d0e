// Hopper convolution, step 2: load each byte once.
//
// Step 1 takes every pixel from L2 nine times, and the filters again for every tile. Now the
// filters stay in shared memory, and a stage is the patch that a tile's windows cover. A tap is
// only a descriptor that starts a few lines further into the patch: patch.cuh has it.
//
// Block: a producer warp, and two consumers that take every other tile. Grid: a block an SM.
// Needs: sm_90a
#include <hpclab/named_barrier.cuh>
#include <hpclab/outbox.cuh>
#include <hpclab/pipeline.cuh>

#include "patch.cuh"

using namespace hpclab;

constexpr int TAPS = 9, FILTERS = 64, HEIGHT = 8, WIDTH = 8, STAGES = 8;

using Stage = Patch<bfloat16, HEIGHT>;
using Ring = Pipeline<Stage, STAGES>;
using Tap = OperandTile<bfloat16, FILTERS>;
using Sums = WarpgroupSums<FILTERS>;

__device__ void multiply(Sums& sums, const Tap& filters, const Stage& patch, int tap, int slice) {
  wgmma_by_descriptors<bfloat16>(sums, patch.descriptor(tap, slice), filters.descriptor(0, slice));
}

// As a line of 64 filters for each pixel.
__device__ void write(const Sums& sums, Stage& stage) {
  auto* parcels = reinterpret_cast<Parcel<bfloat16>*>(&stage);
  parcels[threadIdx.x / 32 % 4].fill([&](int i) { return sums[i]; });
}

// The images are `down` by `along` tiles each.
__global__ void __launch_bounds__(2 * WARPGROUP + 32, 1)
    convolve(const __grid_constant__ TensorMap images, const __grid_constant__ TensorMap filters,
             const __grid_constant__ TensorMap out, int tiles, int down, int along) {
  extern __shared__ Stage stages[];
  __shared__ Ring::Barriers barriers;
  __shared__ Mbarrier taps_landed;
  Tap* taps = reinterpret_cast<Tap*>(stages + STAGES);
  Ring ring{stages, barriers};
  if (threadIdx.x == 0) taps_landed.init(1);
  ring.init(1);
  int warpgroup = warpgroup_index();

  if (warpgroup == 2) {
    if (threadIdx.x % 32 != 0) return;
    taps_landed.arrive_expecting(TAPS * sizeof(Tap));
    for (int tap = 0; tap < TAPS; ++tap) load_box(&taps[tap], filters, taps_landed, tap * 64, 0);
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      int x = tile % along * WIDTH, y = tile / along % down * HEIGHT, image = tile / along / down;
      auto load = [&](Stage& stage, Mbarrier& full) {
        load_box(&stage, images, full, 0, x - 1, y - 1, image);
      };
      ring.produce(load, Stage::BYTES);
    }
    return;
  }

  if (warpgroup == 1) ring.position.advance();
  taps_landed.wait(0);
  for (int tile = blockIdx.x + warpgroup * gridDim.x; tile < tiles; tile += 2 * gridDim.x) {
    int stage = ring.acquire();
    ring.position.advance();  // past the other consumer's
    Sums sums = {};
    wgmma_begin(sums);
#pragma unroll
    for (int i = 0; i < 4 * TAPS; ++i) multiply(sums, taps[i / 4], stages[stage], i / 4, i % 4);
    wgmma_commit();
    wgmma_wait(sums);

    // The result leaves through the patch's own stage, once all four warps have read that.
    barrier_sync(1 + warpgroup, WARPGROUP);
    write(sums, stages[stage]);
    publish_shared_writes();
    barrier_sync(1 + warpgroup, WARPGROUP);
    if (threadIdx.x % WARPGROUP == 0) {
      int x = tile % along * WIDTH, y = tile / along % down * HEIGHT, image = tile / along / down;
      store_box(out, &stages[stage], 0, x, y, image);
      commit_stores();
      wait_for_store_reads<0>();
      ring.release(stage);
    }
  }
}
