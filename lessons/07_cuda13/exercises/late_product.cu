// Exercise late_product: find three bugs.
//
// This computes softmax(q @ k^T) @ v for 64 queries. It puts off each tile's second product, to
// take the next tile's softmax meanwhile. One tile of keys comes out right, and two do not. All
// three bugs are in the loop over tiles.
//
// Block: one warpgroup. Grid: one block.
//
// Budget: a wait leaves one batch running; no local memory.
//
// Needs: sm_90a
#include <hpclab/reduce.cuh>
#include <hpclab/wgmma.cuh>

using namespace hpclab;

constexpr int D = 64, KEYS = 64, MOST_TILES = 4;
using Sums = WarpgroupSums<64>;  // a thread's i-th is in its row `i / 2 % 2`
using Weights = RegisterOperand<half, KEYS>;
using Rows = OperandTile<half, 64>;
using Values = OperandTile<half, D, Major::MN>;

struct Shared {
  Rows q, k[MOST_TILES];
  Values v[MOST_TILES];
};

struct Softmax {
  float largest[2] = {-1e30f, -1e30f}, total[2] = {}, shrink[2];

  // Turn scores into weights, and note by how much what came before must shrink.
  __device__ void weigh(Sums& scores) {
    float next[2] = {largest[0], largest[1]};
    for (int i = 0; i < 32; ++i) next[i / 2 % 2] = fmaxf(next[i / 2 % 2], scores[i]);
    for (int r = 0; r < 2; ++r) {
      next[r] = warp_reduce<4>(next[r], Max{});
      shrink[r] = __expf(largest[r] - next[r]);
      largest[r] = next[r], total[r] *= shrink[r];
    }
    for (int i = 0; i < 32; ++i) {
      scores[i] = __expf(scores[i] - largest[i / 2 % 2]);
      total[i / 2 % 2] += scores[i];
    }
  }

  __device__ void rescale(Sums& sums) const {
    for (int i = 0; i < 32; ++i) sums[i] *= shrink[i / 2 % 2];
  }
};

// Each of these starts a batch of its own.
__device__ void start_scores(Sums& scores, const Rows& q, const Rows& k) {
  wgmma_begin();
  wgmma(scores, q, 0, k, 0, /*keep=*/false);
  wgmma_commit();
}

__device__ void start_sums(Sums& sums, Weights& weights, const Values& v) {
  wgmma_begin(sums, weights);
  for (int i = 0; i < weights.SLICES; ++i) wgmma_slice(sums, weights.slices[i], v, 0, i, true);
  wgmma_commit();
}

extern "C" __global__ void late_product(const __grid_constant__ TensorMap q,
                                        const __grid_constant__ TensorMap k,
                                        const __grid_constant__ TensorMap v, float* out,
                                        int tiles) {
  extern __shared__ Shared shared[];
  __shared__ Mbarrier landed;
  if (threadIdx.x == 0) {
    landed.init(1);
    publish_barriers();
    landed.arrive_expecting((1 + 2 * tiles) * sizeof(Rows));
    load_box(&shared->q, q, landed, 0, 0);
    for (int tile = 0; tile < tiles; ++tile) {
      load_box(&shared->k[tile], k, landed, 0, tile * KEYS);
      load_box(&shared->v[tile], v, landed, 0, tile * KEYS);
    }
  }
  __syncthreads();
  landed.wait(0);

  Sums scores, sums = {};
  Weights weights;
  Softmax softmax;
  start_scores(scores, shared->q, shared->k[0]);
  wgmma_wait(scores);
  softmax.weigh(scores);
  weights.round(scores);

  for (int tile = 1; tile < tiles; ++tile) {
    start_sums(sums, weights, shared->v[tile]);
    start_scores(scores, shared->q, shared->k[tile]);
    wgmma_wait<1>();
    scores.pin();
    softmax.weigh(scores);
    softmax.rescale(sums);
    wgmma_wait(sums);
    weights.round(scores);
  }

  start_sums(sums, weights, shared->v[tiles - 1]);
  wgmma_wait(sums);
  for (float& each : softmax.total) each = warp_reduce<4>(each, Add{});
  for (int i = 0; i < 32; ++i) {
    out[sums.row(i) * D + sums.column(i)] = sums[i] / softmax.total[i / 2 % 2];
  }
}
