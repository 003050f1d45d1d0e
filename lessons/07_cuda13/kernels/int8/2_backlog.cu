// int8 GEMM, step 2: store half of a tile's sums while the next tile is multiplied.
//
// A consumer thread has 232 registers and 128 sums, so 64 more can wait there. They leave a piece
// at a time, from inside the next tile's loop over K.
//
// Block: two consumer warpgroups and a producer make a 128x256 tile. Grid: a block for each SM.
// Needs: sm_90a
#include "../gemm/schedule.cuh"
#include "backlog.cuh"

using namespace hopper;

using Tiles = Tiling<128, 256, 2, 1, 4, 2>;  // a cluster of 2x1 blocks, 4 stages and 2 slots
using Worker = Block<Tiles, signed char, signed char, Major::K, Major::K, int>;

__global__ void __launch_bounds__(Tiles::THREADS, 1) __cluster_dims__(Tiles::CLUSTER, 1, 1)
    int8_gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
              const __grid_constant__ TensorMap c, int* out, int m, int n, int k) {
  BatchSchedule<Tiles> schedule{{1, m, n, k}, {8, 1, k}};  // bands of 8 clusters; K is not split
  Backlog<Tiles::COLUMNS> backlog;
  ThenStore<BatchSchedule<Tiles>, Tiles::COLUMNS> jobs{schedule, backlog};
  Worker::run(a, b, jobs, [&](Worker& block, const Job& job) {
    Worker::Sums sums;
    block.multiply(job, sums, [&](Worker::Stage&, int) { backlog.store_next(); });
    backlog.take(sums, job, block.first_row, {{out, 0, n, 1}, c, m, n, true});
  });
}
