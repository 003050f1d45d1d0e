// Exercise unit_rows: complete the kernel.
//
// Divide each row of x by its Euclidean length. Four blocks share a row of up to 2,048 elements,
// but so far each knows only its own part's sum of squares. Add up the four sums through the
// cluster's shared memory, with step 2's `cluster_sync` and `in_block`, which are included.
//
// Block: 64 threads hold up to 512 elements. Grid: a cluster of four blocks for each row.
//
// Budget: each element of x read once; each element of y written once; no atomics; uses distributed
// shared memory.
//
// Needs: sm_90
#include <hpclab/cluster.cuh>
#include <hpclab/reduce.cuh>

using namespace hpclab;

constexpr int BLOCKS = 4, THREADS = 64, HELD = 8;

extern "C" __cluster_dims__(BLOCKS) __global__ void unit_rows(const float* x, float* y, int cols) {
  __shared__ float partials[THREADS / WARP];
  int row = blockIdx.x / BLOCKS, first = cluster_rank() * THREADS * HELD + threadIdx.x;

  float held[HELD], squares = 0.0f;
#pragma unroll
  for (int turn = 0, col = first; turn < HELD; ++turn, col += THREADS) {
    held[turn] = col < cols ? x[row * cols + col] : 0.0f;
    squares += held[turn] * held[turn];
  }
  squares = block_reduce<THREADS>(squares, Add(), partials);

  // Your code here.

  float length = sqrtf(squares);
#pragma unroll
  for (int turn = 0, col = first; turn < HELD; ++turn, col += THREADS) {
    if (col < cols) y[row * cols + col] = held[turn] / length;
  }
}
