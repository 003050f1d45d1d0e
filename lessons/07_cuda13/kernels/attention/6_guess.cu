// Hopper attention, step 6: guess that the maximum stays.
//
// The softmax takes longer than the products, and a fifth of its instructions only find out
// that the maximum need not move. `GuessingSoftmax` skips them, and checks the weights' sum
// instead. It keeps the scores for a second try, so it rounds straight into the weights, which the
// last product must have read by then. Step 3's overlap goes: the other consumer hides the softmax.
//
// Block and grid: as in step 5.
// Needs: sm_90a
#include <hpclab/pipeline.cuh>

#include "softmax.cuh"
#include "steps.cuh"
#include "turns.cuh"

constexpr int STAGES = 2;
using Ring = Pipeline<Tile, STAGES>;

struct Shared {
  Tile q[STAGES], k[STAGES], v[STAGES];
};

struct Job {
  int head, last;  // `last` numbers the tile of queries, and is -1 if no job is left
};

// A few heads at a time, so that L2 holds their keys. Among those, the longest jobs come first.
__device__ Job job_of(int number, int heads, int tiles) {
  constexpr int TOGETHER = 8;
  if (number >= heads * tiles) return {0, -1};
  int first_head = number / (TOGETHER * tiles) * TOGETHER, within = number % (TOGETHER * tiles);
  int width = min(TOGETHER, heads - first_head);
  return {first_head + within % width, tiles - 1 - within / width};
}

__device__ void load(Ring& ring, const TensorMap& map, int row, int head) {
  ring.produce([&](Tile& tile, Mbarrier& full) { tile.load(map, full, row, head); });
}

__global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    attend(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
           const __grid_constant__ TensorMap v, bfloat16* out, int length, float scale, int heads,
           int* taken) {
  extern __shared__ Shared shared[];
  __shared__ Ring::Barriers barriers[3];
  __shared__ Job jobs[STAGES];  // one for each stage of the queries
  Ring queries{shared->q, barriers[0]}, keys{shared->k, barriers[1]},
      values{shared->v, barriers[2]};
  queries.init(4 * CONSUMERS), keys.init(4 * CONSUMERS), values.init(4 * CONSUMERS);
  int warpgroup = warpgroup_index(), top = 64 * warpgroup;

  if (warpgroup == CONSUMERS) {
    shrink_registers<40>();
    if (threadIdx.x % WARPGROUP != 0) return;
    for (int number = blockIdx.x;; number = gridDim.x + atomicAdd(taken, 1)) {
      auto [head, last] = job_of(number, heads, length / QUERIES);
      queries.barriers.empty[queries.position.stage].wait(queries.position.parity ^ 1);
      jobs[queries.position.stage] = {head, last};
      load(queries, q, last * QUERIES, head);  // after the last job, zeros from outside the tensor
      if (last < 0) break;
      for (int tile = 0; tile <= last; ++tile) {
        load(keys, k, tile * KEYS, head);
        load(values, v, tile * KEYS, head);
      }
    }
  } else {
    grow_registers<232>();
    Turns<CONSUMERS> turns{warpgroup};
    turns.open();
    while (true) {
      int query = queries.acquire();
      auto [head, last] = jobs[query];
      if (last < 0) break;
      WarpgroupSums<KEYS> scores;
      RegisterOperand<bfloat16, KEYS> weights;
      WarpgroupSums<D> sums = {};
      GuessingSoftmax<bfloat16, KEYS> softmax{scale * LOG2_E};

      int key = keys.acquire();
      start_scores(scores, shared->q[query], top, shared->k[key]);
      wgmma_wait(scores);
      keys.release(key);
      if (last == 0) hide_later_keys(scores, top);
      softmax.begin(scores, weights);

      for (int tile = 1; tile <= last; ++tile) {
        int key = keys.acquire(), value = values.acquire();
        turns.take();
        start_scores(scores, shared->q[query], top, shared->k[key]);
        start_sums(sums, weights, shared->v[value]);  // of the tile before
        turns.pass();
        wgmma_wait(sums);
        scores.pin();
        keys.release(key);
        values.release(value);

        if (tile == last) hide_later_keys(scores, top);
        softmax.guess(scores, weights);
        softmax.settle(scores, weights, sums);
      }
      queries.release(query);

      int value = values.acquire();
      start_sums(sums, weights, shared->v[value]);
      wgmma_wait(sums);
      values.release(value);
      store(sums, softmax.total, out + (head * length + last * QUERIES + top) * D);
      __syncwarp();
    }
    turns.close();
  }
}
