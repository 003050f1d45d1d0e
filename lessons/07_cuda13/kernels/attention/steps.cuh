// What the numbered steps share. They compute causal attention over [heads, length, 128] tensors.
#pragma once

#include <hpclab/fast_math.cuh>
#include <hpclab/reduce.cuh>

#include "head_tile.cuh"
#include "mask.cuh"

using namespace attention;

constexpr int D = 128, QUERIES = 128, KEYS = 128, CONSUMERS = 2;

using Tile = HeadTile<bfloat16, 128, D>;  // of queries, keys or values

// The diagonal tile's scores, in the warpgroup whose first query is the tile's `top`-th.
__device__ inline void hide_later_keys(WarpgroupSums<KEYS>& scores, int top) {
  hide_from(scores, {top + scores.row(0) + 1, top + scores.row(2) + 1});
}

// Lesson 05's online softmax, whose maximum may lag. `scores[i]` is in a thread's row `i / 2 % 2`.
struct Softmax {
  static constexpr float MARGIN = 8.0f;  // weights stay below 2^8

  float factor;  // the scale times log2(e)
  float largest[2] = {-1e30f, -1e30f}, total[2] = {}, shrink[2] = {};
  bool moved = false;

  // Turn scores into weights. If the maximum moves, note by how much the sums so far must shrink.
  __device__ void weigh(WarpgroupSums<KEYS>& scores) {
    float next[2] = {largest[0], largest[1]};
#pragma unroll
    for (int i = 0; i < scores.COUNT; ++i) next[i / 2 % 2] = fmaxf(next[i / 2 % 2], scores[i]);
    float lead = fmaxf(next[0] - largest[0], next[1] - largest[1]);
    moved = __any_sync(ALL_LANES, lead * factor > MARGIN);
    for (int r = 0; moved && r < 2; ++r) {
      next[r] = warp_reduce<4>(next[r], Max{});  // four lanes share a row
      shrink[r] = exp2_approx((largest[r] - next[r]) * factor);
      largest[r] = next[r];
      total[r] *= shrink[r];
    }
#pragma unroll
    for (int i = 0; i < scores.COUNT; ++i) {
      scores[i] = exp2_approx(fmaf(scores[i], factor, -largest[i / 2 % 2] * factor));
      total[i / 2 % 2] += scores[i];
    }
  }

  __device__ void rescale(WarpgroupSums<D>& sums) const {
    if (!moved) return;
#pragma unroll
    for (int i = 0; i < sums.COUNT; ++i) sums[i] *= shrink[i / 2 % 2];
  }

  // The same, if a product still adds to the sums. ptxas would lift a plain wait above the
  // exponentials, and nothing would overlap. It does not lift one across a branch.
  __device__ void wait_and_rescale(WarpgroupSums<D>& sums) const {
    if (moved) {
      wgmma_wait(sums);
      rescale(sums);
    }
    wgmma_wait(sums);
  }
};

// Divide a warpgroup's sums by their total weights, and store them from `out` on.
__device__ inline void store(const WarpgroupSums<D>& sums, const float (&total)[2], bfloat16* out) {
  float share[2];
  for (int r = 0; r < 2; ++r) share[r] = reciprocal_approx(warp_reduce<4>(total[r], Add{}));
#pragma unroll
  for (int i = 0; i < sums.COUNT; i += 2) {
    float factor = share[i / 2 % 2];
    round_pair(sums[i] * factor, sums[i + 1] * factor, &out[sums.row(i) * D + sums.column(i)]);
  }
}
