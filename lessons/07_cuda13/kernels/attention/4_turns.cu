// Hopper attention, step 4: the consumers take turns.
//
// If both start their products at once, they share the Tensor Cores, and then both take their
// softmax while the Tensor Cores have little to do. Two named barriers put one's products behind
// the other's, so that one multiplies while the other weighs (FlashAttention-3's ping-pong).
// Two consumers tend to fall into that order by themselves, so it gains little here. Three do not.
//
// Block: two consumer warpgroups, each with 64 queries, and a producer. Grid: as in step 1.
// Needs: sm_90a
#include <hpclab/pipeline.cuh>

#include "steps.cuh"
#include "turns.cuh"

constexpr int STAGES = 2;
using Ring = Pipeline<Tile, STAGES>;

struct Shared {
  Tile q[STAGES], k[STAGES], v[STAGES];
};

__device__ void load(Ring& ring, const TensorMap& map, int row, int head) {
  ring.produce([&](Tile& tile, Mbarrier& full) { tile.load(map, full, row, head); });
}

__global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    attend(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
           const __grid_constant__ TensorMap v, bfloat16* out, int length, float scale) {
  extern __shared__ Shared shared[];
  __shared__ Ring::Barriers barriers[3];
  Ring queries{shared->q, barriers[0]}, keys{shared->k, barriers[1]},
      values{shared->v, barriers[2]};
  queries.init(4 * CONSUMERS), keys.init(4 * CONSUMERS), values.init(4 * CONSUMERS);
  int warpgroup = warpgroup_index(), top = 64 * warpgroup;
  int head = blockIdx.y, last = gridDim.x - 1 - blockIdx.x;  // the tile on the diagonal

  if (warpgroup == CONSUMERS) {
    shrink_registers<40>();
    if (threadIdx.x % WARPGROUP != 0) return;
    load(queries, q, last * QUERIES, head);
    for (int tile = 0; tile <= last; ++tile) {
      load(keys, k, tile * KEYS, head);
      load(values, v, tile * KEYS, head);
    }
  } else {
    grow_registers<232>();
    Turns<CONSUMERS> turns{warpgroup};
    turns.open();
    WarpgroupSums<KEYS> scores;
    RegisterOperand<bfloat16, KEYS> weights;
    WarpgroupSums<D> sums = {};
    Softmax softmax{scale * LOG2_E};
    int query = queries.acquire();

    int key = keys.acquire();
    start_scores(scores, shared->q[query], top, shared->k[key]);
    wgmma_wait(scores);
    keys.release(key);
    if (last == 0) hide_later_keys(scores, top);
    softmax.weigh(scores);
    weights.round(scores);

    for (int tile = 1; tile <= last; ++tile) {
      int key = keys.acquire(), value = values.acquire();
      turns.take();
      start_scores(scores, shared->q[query], top, shared->k[key]);
      start_sums(sums, weights, shared->v[value]);  // of the tile before
      turns.pass();
      wgmma_wait<1>();  // the scores are there
      scores.pin();
      keys.release(key);

      if (tile == last) hide_later_keys(scores, top);
      softmax.weigh(scores);
      softmax.wait_and_rescale(sums);
      values.release(value);
      weights.round(scores);
    }

    int value = values.acquire();
    start_sums(sums, weights, shared->v[value]);
    wgmma_wait(sums);
    store(sums, softmax.total, out + (head * length + last * QUERIES + top) * D);
    turns.close();
  }
}
