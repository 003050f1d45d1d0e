// Hopper attention, step 1: lesson 05's kernel, on TMA and wgmma.
//
// Both products become wgmmas. The first reads queries and keys in shared memory. Its sums have
// the layout that wgmma wants of an A in registers, so the weights go into the second by rounding
// alone. As before, values load during the first product, and the next keys during the second.
//
// Block: two warpgroups, each with 64 queries. Grid: x counts tiles of queries, from the last
// (which sees the most keys) to the first, and y the heads.
// Needs: sm_90a
#include "steps.cuh"

struct Shared {
  Tile q, k, v;
};

__device__ void load(Tile& tile, const TensorMap& map, Mbarrier& landed, int row, int head) {
  if (threadIdx.x != 0) return;
  landed.arrive_expecting(sizeof(Tile));
  tile.load(map, landed, row, head);
}

__global__ void __launch_bounds__(CONSUMERS* WARPGROUP, 1)
    attend(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
           const __grid_constant__ TensorMap v, bfloat16* out, int length, float scale) {
  extern __shared__ Shared shared[];
  __shared__ Mbarrier q_landed, k_landed, v_landed;
  int head = blockIdx.y, last = gridDim.x - 1 - blockIdx.x;  // the tile on the diagonal
  int top = 64 * warpgroup_index();
  if (threadIdx.x == 0) {
    q_landed.init(1), k_landed.init(1), v_landed.init(1);
    publish_barriers();
  }
  __syncthreads();
  load(shared->q, q, q_landed, last * QUERIES, head);
  load(shared->k, k, k_landed, 0, head);

  WarpgroupSums<KEYS> scores;
  RegisterOperand<bfloat16, KEYS> weights;
  WarpgroupSums<D> sums = {};
  Softmax softmax{scale * LOG2_E};
  q_landed.wait(0);
  for (int tile = 0; tile <= last; ++tile) {
    load(shared->v, v, v_landed, tile * KEYS, head);
    k_landed.wait(tile % 2);
    start_scores(scores, shared->q, top, shared->k);
    wgmma_wait(scores);
    __syncthreads();  // nobody still reads the keys
    if (tile < last) load(shared->k, k, k_landed, (tile + 1) * KEYS, head);

    if (tile == last) hide_later_keys(scores, top);
    softmax.weigh(scores);
    softmax.rescale(sums);
    weights.round(scores);

    v_landed.wait(tile % 2);
    start_sums(sums, weights, shared->v);
    wgmma_wait(sums);
    __syncthreads();  // nobody still reads the values
  }
  store(sums, softmax.total, out + (head * length + last * QUERIES + top) * D);
}
