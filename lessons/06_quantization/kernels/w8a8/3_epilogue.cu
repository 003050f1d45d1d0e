// W8A8, step 3: the scales and the bias in the epilogue.
//
// Step 2 writes four bytes a sum, and its second kernel reads them back to write two. A thread that
// holds a sum knows its row and its column, so it can scale and round it before it leaves.
//
// Block: 4 warps, in 2 rows of 2, each with a 64x64 tile. Grid: a block for each 128x128 tile.
// a is [m, k], b is [n, k] and c is [m, n], each stored row by row.
// Needs: sm_80
#include <hpclab/mma_int8.cuh>
#include <hpclab/stage_ring.cuh>
#include <hpclab/tile_copy.cuh>
#include <hpclab/warp_multiply.cuh>

using namespace hpclab;

constexpr int TILE = 128, DEPTH = 128, WARP_TILE = 64, THREADS = 128, STAGES = 3;

using Tile = SharedTile<signed char, TILE, DEPTH>;

struct Stage {
  Tile a, b;
};

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    gemm(const signed char* a, const signed char* b, const float* a_scales, const float* b_scales,
         const bfloat16* bias, bfloat16* c, int n, int k) {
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

  WarpSums<WARP_TILE, WARP_TILE> values;
  sums.for_each([&](int sum, int i, int j, int e) {
    int y = top + row + sums.row(i, e), x = left + column + sums.column(j, e);
    values.items[i][j][e] = sum * a_scales[y] * b_scales[x] + float(bias[x]);
  });

  using Result = SharedTile<bfloat16, TILE, TILE>;
  Result& result = dynamic_shared<Result>();
  __syncthreads();  // nobody still reads a stage
  values.store(result, row, column);
  __syncthreads();
  TileCopy<Result, THREADS>::store(result, c + top * n + left, n);
}
