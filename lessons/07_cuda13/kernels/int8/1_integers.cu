// int8 GEMM, step 1: FP8's first step with another instruction. c = a @ transposed(b), in int32.
//
// Both types have one byte, so the tiles and the loop stay as they are. Integer sums are exact, and
// nothing needs promoting.
//
// Block: two consumer warpgroups and a producer make a 128x256 tile. Grid: a block for each SM.
// Needs: sm_90a
#include "../gemm/finish.cuh"
#include "../gemm/schedule.cuh"

using namespace hopper;

using Tiles = Tiling<128, 256, 2, 1, 4, 2>;  // a cluster of 2x1 blocks, 4 stages and 2 slots
using Worker = Block<Tiles, signed char, signed char, Major::K, Major::K, int>;

__global__ void __launch_bounds__(Tiles::THREADS, 1) __cluster_dims__(Tiles::CLUSTER, 1, 1)
    int8_gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
              const __grid_constant__ TensorMap c, int* out, int m, int n, int k) {
  BatchSchedule<Tiles> schedule{{1, m, n, k}, {8, 1, k}};  // bands of 8 clusters; K is not split
  Worker::run(a, b, schedule, [&](Worker& block, const Job& job) {
    Worker::Sums sums;
    block.multiply(job, sums);
    store(block, job, Destination<int>{{out, 0, n, 1}, c, m, n, true},
          [&](int i) { return sums[i]; });
  });
}
