// W8A8, final: step 3 for any sizes, strides and alignment, on lesson 03's block product. Where Out
// is `int`, the sums leave as they are.
//
// Block: a tile of the output. Grid: the tiles, in lesson 03's order.
#include <hpclab/mma_int8.cuh>
#include <hpclab/tile_order.cuh>

#include "../../../03_gemm/kernels/tensor/tile.cuh"

namespace w8a8 {

using namespace tensor;

constexpr int BAND = 16;

template <class Out>
using Result = Epilogue<Out, Activation::NONE>;  // its addend is the bias

// a's scales are m x 1 and b's 1 x n. A stride of 0 makes one scale serve a tensor.
struct Scales {
  Matrices<const float> a, b;
};

// Store neighbours of a row, or as many of them as lie before column `n`.
template <int RUN, class Out>
__device__ void finish(const int (&sums)[RUN], const Scales& scales, const Result<Out>& result,
                       int row, int column, int n) {
  float values[RUN], row_scale = *scales.a.at(0, row, 0);
#pragma unroll
  for (int i = 0; i < RUN; ++i) {
    values[i] = sums[i] * row_scale * *scales.b.at(0, 0, min(column + i, n - 1));
  }
  result.store(values, 0, row, column, n);
}

__device__ inline void finish(const int (&sums)[4], const Scales&, const Result<int>& result,
                              int row, int column, int n) {
  int* to = result.out.at(0, row, column);
  if (n % 4 == 0) return Pack<int>::load(sums).store(to);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (column + i < n) to[i] = sums[i];
  }
}

// The output is contiguous.
template <class Tiling, class Read, class Out>
__global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS)
    multiply(Matrices<const signed char> a, Matrices<const signed char> b, Scales scales,
             gemm::Shape shape, Result<Out> result) {
  using Block = BlockProduct<signed char, Tiling, Major::K, Major::K>;
  auto& shared = dynamic_shared<typename Block::Shared>();
  int rows = (shape.m - 1) / Tiling::M + 1, columns = (shape.n - 1) / Tiling::N + 1;
  TileIndex tile = tile_in_order<BAND>(blockIdx.x, rows, columns);
  int top = tile.row * Tiling::M, left = tile.column * Tiling::N;

  Lines<signed char> a_rows = {a.at(0, top, 0), a.row_stride, a.column_stride, shape.m - top};
  Lines<signed char> b_columns = {b.at(0, 0, left), b.column_stride, b.row_stride, shape.n - left};
  Source<Read, typename Block::TileA, Tiling::THREADS> a_tiles(a_rows, shape.k);
  Source<Read, typename Block::TileB, Tiling::THREADS> b_tiles(b_columns, shape.k);
  Block block;
  int steps = (shape.k + Block::K - 1) / Block::K;
  block.multiply(shared, steps, [&](typename Block::Stage& stage, int, Part part) {
    a_tiles.start(stage.a, part);
    b_tiles.start(stage.b, part);
  });

  constexpr int RUN = 16 / sizeof(Out);
  block.template for_each_run<RUN>(shared, [&](const int (&sums)[RUN], int row, int column) {
    if (row >= a_rows.count || column >= b_columns.count) return;
    finish(sums, scales, result, top + row, left + column, shape.n);
  });
}

}  // namespace w8a8
