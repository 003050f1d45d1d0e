// Exercise ring_sums: find two bugs.
//
// This adds up each column of x. A producer has TMA bring boxes into a ring of three stages, and
// consumers add them up. `full` says that a stage has landed, and `empty` that it has been read.
// The budget's one barrier is the `__syncthreads`: it does not count mbarriers.
// One bug hangs the kernel at once. The other shows only when the ring begins its second lap.
//
// Block: 64 consumers, and a warp for the producer. Grid: a block for each 64 columns.
//
// Budget: each element of x read once; at most 1 barrier.
//
// Needs: sm_90
#include <hpclab/tma.cuh>

using namespace hpclab;

constexpr int ROWS = 8, COLS = 64;  // of a box; there is a consumer for each column
constexpr int STAGES = 3;

extern "C" __global__ void ring_sums(const __grid_constant__ TensorMap x, float* sums, int rows,
                                     int cols) {
  __shared__ alignas(128) float boxes[STAGES][ROWS][COLS];
  __shared__ Mbarrier full[STAGES], empty[STAGES];
  int first_col = blockIdx.x * COLS, turns = (rows + ROWS - 1) / ROWS;

  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      full[stage].init(1);
      empty[stage].init(COLS);
    }
    publish_barriers();
  }
  __syncthreads();

  if (threadIdx.x == COLS) {  // the producer
    for (int turn = 0; turn < turns; ++turn) {
      int stage = turn % STAGES, lap = turn / STAGES;
      empty[stage].wait(lap % 2);
      full[stage].arrive_expecting(sizeof(boxes[stage]));
      load_box(boxes[stage], x, full[stage], first_col, turn * ROWS);
    }
  } else if (threadIdx.x < COLS) {  // the consumers
    float sum = 0.0f;
    for (int turn = 0; turn < turns; ++turn) {
      int stage = turn % STAGES;
      full[stage].wait(0);
      for (int row = 0; row < ROWS; ++row) sum += boxes[stage][row][threadIdx.x];
      empty[stage].arrive();
    }
    if (first_col + threadIdx.x < cols) sums[first_col + threadIdx.x] = sum;
  }
}
