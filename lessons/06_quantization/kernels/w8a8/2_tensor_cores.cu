// W8A8, step 2: integer Tensor Cores.
//
// This is lesson 03's pipelined GEMM with another mma.sync, which is in mma_int8.cuh. A stage has
// the same bytes as there, and so twice the values of k. ldmatrix cannot transpose bytes: here too
// both operands run along k.
//
// Block: 4 warps, in 2 rows of 2, each with a 64x64 tile. Grid: a block for each 128x128 tile.
// a is [m, k], b is [n, k] and sums is [m, n], each stored row by row.
// Needs: sm_80
#include <hpclab/mma_int8.cuh>
#include <hpclab/stage_ring.cuh>
#include <hpclab/tile_copy.cuh>
#include <hpclab/warp_multiply.cuh>

#include "rescale.cuh"

using namespace hpclab;

constexpr int TILE = 128, DEPTH = 128, WARP_TILE = 64, THREADS = 128, STAGES = 3;

using Tile = SharedTile<signed char, TILE, DEPTH>;

struct Stage {
  Tile a, b;
};

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    gemm(const signed char* a, const signed char* b, int* c, int n, int k) {
  auto& stages = dynamic_shared<Stage[STAGES]>();
  int top = blockIdx.y * TILE, left = blockIdx.x * TILE;
  int warp = threadIdx.x / 32;
  int row = warp / 2 * WARP_TILE, column = warp % 2 * WARP_TILE;

  WarpSums<WARP_TILE, WARP_TILE, int> sums = {};
  auto load = [&](Stage& stage, int step) {
    TileCopy<Tile, THREADS>::start(stage.a, a + top * k + step * DEPTH, k);
    TileCopy<Tile, THREADS>::start(stage.b, b + left * k + step * DEPTH, k);
  };
  for_each_stage(stages, k / DEPTH, load, [&](const Stage& stage, int) {
    warp_multiply<Major::K, Major::K>(sums, stage.a, row, stage.b, column);
  });

  using Result = SharedTile<int, TILE, TILE>;
  Result& result = dynamic_shared<Result>();
  __syncthreads();  // nobody still reads a stage
  sums.store(result, row, column);
  __syncthreads();
  TileCopy<Result, THREADS>::store(result, c + top * n + left, n);
}
