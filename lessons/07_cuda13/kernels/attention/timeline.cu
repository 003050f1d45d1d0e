// Steps 2, 3 and 4 with a clock. The first block's consumers write down the SM's cycle counter at
// each event of their loop. A warp only learns that a product has ended when it waits for it.
//
// Block and grid: as in step 4.
// Needs: sm_90a
#include "4_turns.cu"

// `readings` is [CONSUMERS][tiles][EVENTS]. A turn of the loop has its tile of keys' number.
enum Event { SCORES_STARTED, SCORED, WEIGHED, SUMS_STARTED, SUMMED, EVENTS };

template <int STEP>
__global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    timeline(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
             const __grid_constant__ TensorMap v, bfloat16* out, int length, float scale,
             int* readings) {
  constexpr bool OVERLAPS = STEP >= 3, TAKES_TURNS = STEP >= 4;
  extern __shared__ Shared shared[];
  __shared__ Ring::Barriers barriers[3];
  Ring queries{shared->q, barriers[0]}, keys{shared->k, barriers[1]},
      values{shared->v, barriers[2]};
  queries.init(4 * CONSUMERS), keys.init(4 * CONSUMERS), values.init(4 * CONSUMERS);
  int warpgroup = warpgroup_index(), top = 64 * warpgroup;
  int head = blockIdx.y, last = gridDim.x - 1 - blockIdx.x;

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
    if (TAKES_TURNS) turns.open();
    WarpgroupSums<KEYS> scores;
    RegisterOperand<bfloat16, KEYS> weights;
    WarpgroupSums<D> sums = {};
    Softmax softmax{scale * LOG2_E};
    int query = queries.acquire(), at[EVENTS] = {};
    bool writes = blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x % WARPGROUP == 0;

    auto weigh = [&](int tile, int key) {
      scores.pin();
      at[SCORED] = clock();
      keys.release(key);
      if (tile == last) hide_later_keys(scores, top);
      softmax.weigh(scores);
      scores.pin();
      at[WEIGHED] = clock();
    };
    auto score_alone = [&](int tile) {
      int key = keys.acquire();
      at[SCORES_STARTED] = clock();
      start_scores(scores, shared->q[query], top, shared->k[key]);
      wgmma_wait<0>();
      weigh(tile, key);
      softmax.rescale(sums);
      weights.round(scores);
    };
    auto sum_alone = [&] {
      int value = values.acquire();
      at[SUMS_STARTED] = clock();
      start_sums(sums, weights, shared->v[value]);
      wgmma_wait(sums);
      at[SUMMED] = clock();
      values.release(value);
    };
    auto overlapped = [&](int tile) {
      int key = keys.acquire(), value = values.acquire();
      if (TAKES_TURNS) turns.take();
      at[SCORES_STARTED] = clock();
      start_scores(scores, shared->q[query], top, shared->k[key]);
      at[SUMS_STARTED] = clock();
      start_sums(sums, weights, shared->v[value]);
      if (TAKES_TURNS) turns.pass();
      wgmma_wait<1>();
      weigh(tile, key);
      softmax.wait_and_rescale(sums);
      at[SUMMED] = clock();
      values.release(value);
      weights.round(scores);
    };

    if (OVERLAPS) score_alone(0);
    for (int tile = OVERLAPS; tile <= last; ++tile) {
      if (OVERLAPS) {
        overlapped(tile);
      } else {
        score_alone(tile);
        sum_alone();
      }
      int* row = readings + (warpgroup * gridDim.x + tile) * EVENTS;
      for (int event = 0; writes && event < EVENTS; ++event) row[event] = at[event];
      __syncwarp();
    }
    if (OVERLAPS) sum_alone();
    store(sums, softmax.total, out + (head * length + last * QUERIES + top) * D);
    if (TAKES_TURNS) turns.close();
  }
}
