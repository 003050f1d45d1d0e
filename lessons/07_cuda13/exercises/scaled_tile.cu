// Exercise scaled_tile: repair the kernel.
//
// Compute c = a @ transposed(b), where a is [m, k] and b is [n, k], both in FP8. Each row of a and
// of b has a scale for each group of 128 along k, by which that group's values must be multiplied.
// The kernel is right for one group. For more it has two faults: its sums come out too small even
// if every scale is 1, and it uses the first group's scales for all.
// The scales are [m, k / 128] and [n, k / 128]. m and n are multiples of 64, and k of 128.
//
// Block: a warpgroup makes a 64x64 tile of c. Grid: a block for each tile.
//
// Budget: uses wgmma; no local memory.
//
// Needs: sm_90a
#include <cuda_fp8.h>

#include <hpclab/wgmma.cuh>

using namespace hpclab;

constexpr int TILE = 64, GROUP = 128;

extern "C" __global__ void scaled_tile(const __grid_constant__ TensorMap a,
                                       const __grid_constant__ TensorMap b, const float* a_scales,
                                       const float* b_scales, float* c, int n, int k) {
  __shared__ OperandTile<__nv_fp8_e4m3, TILE> a_tile, b_tile;
  __shared__ Mbarrier landed;
  int tile_row = blockIdx.y * TILE, tile_col = blockIdx.x * TILE, groups = k / GROUP;
  if (threadIdx.x == 0) {
    landed.init(1);
    publish_barriers();
  }

  WarpgroupSums<TILE> sums = {};
  for (int group = 0; group < groups; ++group) {
    __syncthreads();  // the tiles are free
    if (threadIdx.x == 0) {
      landed.arrive_expecting(sizeof(a_tile) + sizeof(b_tile));
      load_box(&a_tile, a, landed, group * GROUP, tile_row);
      load_box(&b_tile, b, landed, group * GROUP, tile_col);
    }
    landed.wait(group % 2);

    wgmma_begin(sums);
    wgmma(sums, a_tile, 0, b_tile, 0, /*keep=*/true);
    wgmma_commit();
    wgmma_wait(sums);
  }

#pragma unroll
  for (int i = 0; i < sums.COUNT; ++i) {
    int row = tile_row + sums.row(i), col = tile_col + sums.column(i);
    c[row * n + col] = sums[i] * a_scales[row * groups] * b_scales[col * groups];
  }
}
