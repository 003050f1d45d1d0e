// Hopper convolution, final: step 3 for images of any size, with any padding, up to 64 channels,
// any number of filters, and lesson 04's epilogue. windows.cu takes all other layers.
//
// TMA loads zeros past the edges and stores nothing there. A residual comes through the ring, in a
// stage of its own behind its patch. A data gradient reads the taps backwards, and has wgmma
// transpose the filters.
//
// Block: two consumer warpgroups that take turns, and a producer warp. Grid: at most a block an SM,
// and a row of them for each 64 filters.
// Needs: sm_90a
#include <hpclab/dependent_launch.cuh>
#include <hpclab/fragments.cuh>
#include <hpclab/named_barrier.cuh>
#include <hpclab/pipeline.cuh>

#include "../../../03_gemm/kernels/product.cuh"
#include "../../../04_convolution/kernels/problem.cuh"
#include "patch.cuh"

namespace hopper {

using namespace hpclab;

constexpr int TAPS = 9, FILTERS = 64, PATCHES = 4;
constexpr int TURN = 1, TEAM = 3;  // named barriers: one of each for each consumer

// hpclab/ops/convolution/hopper_patches.py fills it.
template <class T>
struct Layer {
  const T* bias;       // or null
  conv::Box<3> tiles;  // [images, down, along]
  int count;           // of tiles
  int padding_y, padding_x, filters, flipped, has_residual;
};

template <class T, int HEIGHT, Major FILTERS_MAJOR, gemm::Activation ACTIVATION>
__global__ void __launch_bounds__(2 * WARPGROUP + 32, 1)
    convolve_patches(const __grid_constant__ TensorMap images,
                     const __grid_constant__ TensorMap filters,
                     const __grid_constant__ TensorMap out,
                     const __grid_constant__ TensorMap residual,
                     const __grid_constant__ Layer<T> layer) {
  using Stage = Patch<T, HEIGHT>;
  using Ring = Pipeline<Stage, PATCHES>;
  constexpr int PIXELS = HEIGHT * Stage::WIDTH;
  struct Shared {
    OperandTile<T, FILTERS, FILTERS_MAJOR> taps[TAPS];
    Stage stages[PATCHES];
    typename Ring::Barriers barriers;
    Mbarrier taps_landed;
  };
  extern __shared__ __align__(1024) unsigned char bytes[];
  Shared& shared = *reinterpret_cast<Shared*>(bytes);
  Ring ring{shared.stages, shared.barriers};
  if (threadIdx.x == 0) shared.taps_landed.init(1);
  if (threadIdx.x == 2 * WARPGROUP) {
    images.prefetch();
    filters.prefetch();
  }
  ring.init(1);
  wait_for_previous_kernel();
  let_next_kernel_start();
  int warpgroup = warpgroup_index(), filter = blockIdx.y * FILTERS;

  if (warpgroup == 2) {
    if (threadIdx.x % 32 != 0) return;
    shared.taps_landed.arrive_expecting(sizeof(shared.taps));
    for (int tap = 0; tap < TAPS; ++tap) {
      int which = layer.flipped ? TAPS - 1 - tap : tap;
      shared.taps[tap].load(filters, shared.taps_landed, filter, 0, which);
    }
    for (int index = blockIdx.x; index < layer.count; index += gridDim.x) {
      auto tile = layer.tiles.position(index);
      int x = tile.at[2] * Stage::WIDTH, y = tile.at[1] * HEIGHT, image = tile.at[0];
      auto load_patch = [&](Stage& stage, Mbarrier& full) {
        load_box(&stage, images, full, 0, x - layer.padding_x, y - layer.padding_y, image);
      };
      auto load_residual = [&](Stage& stage, Mbarrier& full) {
        load_box(&stage, residual, full, filter, x, y, image);
      };
      ring.produce(load_patch, Stage::BYTES);
      if (layer.has_residual) ring.produce(load_residual, PIXELS * Stage::LINE);
    }
    return;
  }

  using Sums = WarpgroupSums<PIXELS>;
  float biases[2] = {};
  for (int i = 0; layer.bias && i < 2; ++i) {
    biases[i] = layer.bias[min(filter + Sums::row(2 * i), layer.filters - 1)];
  }
  auto skip_the_others_tile = [&] {
    ring.position.advance();
    if (layer.has_residual) ring.position.advance();
  };
  bool leads = threadIdx.x % WARPGROUP == 0;
  if (warpgroup == 1) skip_the_others_tile();
  shared.taps_landed.wait(0);

  for (int index = blockIdx.x + warpgroup * gridDim.x; index < layer.count;
       index += 2 * gridDim.x) {
    int stage = ring.acquire();
    if (index >= gridDim.x) barrier_sync(TURN + warpgroup, 2 * WARPGROUP);
    Sums sums = {};
    wgmma_begin(sums);
#pragma unroll
    for (int step = 0; step < 4 * TAPS; ++step) {
      int tap = step / 4, slice = step % 4;
      wgmma_by_descriptors<T, FILTERS_MAJOR>(sums, shared.taps[tap].descriptor(0, slice),
                                             shared.stages[stage].descriptor(tap, slice));
    }
    wgmma_commit();
    if (index + gridDim.x < layer.count) barrier_arrive(TURN + 1 - warpgroup, 2 * WARPGROUP);
    wgmma_wait(sums);
    barrier_sync(TEAM + warpgroup, WARPGROUP);  // all four warps are done with the patch

    if (layer.has_residual) {
      if (leads) ring.release(stage);
      stage = ring.acquire();
#pragma unroll
      for (int block = 0; block < PIXELS / 16; ++block) {
        Pack<T, 8> values;
        load_matrices<true>(reinterpret_cast<unsigned (&)[4]>(values),
                            address_of_block(&shared.stages[stage], block));
#pragma unroll
        for (int i = 0; i < 8; ++i) sums[8 * block + i] += values[i];
      }
    }
#pragma unroll
    for (int block = 0; block < PIXELS / 16; ++block) {
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        values[i] =
            gemm::Epilogue<T, ACTIVATION>::activate(sums[8 * block + i] + biases[i / 2 % 2]);
      }
      store_transposed(address_of_block(&shared.stages[stage], block),
                       Pack<T, 8>::round(values).bits());
    }
    publish_shared_writes();
    barrier_sync(TEAM + warpgroup, WARPGROUP);
    if (leads) {
      auto [image, down, along] = layer.tiles.position(index).at;
      store_box(out, &shared.stages[stage], filter, along * Stage::WIDTH, down * HEIGHT, image);
      commit_stores();
      wait_for_store_reads<0>();
      ring.release(stage);
    }
    skip_the_others_tile();
  }
}

}  // namespace hopper
