// What the numbered steps share. They compute causal attention over [heads, length, 128] tensors.
#pragma once

#include "head_tile.cuh"
#include "softmax.cuh"

using namespace attention;

constexpr int D = 128, QUERIES = 128, KEYS = 128, CONSUMERS = 2;

using Tile = HeadTile<bfloat16, 128, D>;  // of queries, keys or values

// The diagonal tile's scores, in the warpgroup whose first query is the tile's `top`-th.
__device__ inline void hide_later_keys(WarpgroupSums<KEYS>& scores, int top) {
  hide_from(scores, {top + scores.row(0) + 1, top + scores.row(2) + 1});
}

// Divide a warpgroup's sums by their total weights, and store them from `out` on.
__device__ inline void store(const WarpgroupSums<D>& sums, Softmax& softmax, bfloat16* out) {
  float share[2];
  softmax.finish(share);
#pragma unroll
  for (int i = 0; i < sums.COUNT; i += 2) {
    float factor = share[i / 2 % 2];
    round_pair(sums[i] * factor, sums[i + 1] * factor, &out[sums.row(i) * D + sums.column(i)]);
  }
}
