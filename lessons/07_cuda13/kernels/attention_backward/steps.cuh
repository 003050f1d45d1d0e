// What the steps of attention's backward pass on Hopper share. They take contiguous tensors: q, k,
// v, dout and the gradients are [heads, length, 128], and lse and delta [heads, length].
#pragma once

#include <hpclab/fast_math.cuh>
#include <hpclab/reduce.cuh>

#include "products.cuh"

using namespace attention;
using namespace attention::backward;

constexpr int D = 128, QUERIES = 64;  // of a step
constexpr int STAGES = 3;
constexpr int SHARE = 16 * 64;  // a warp's sums of dq in one step

// What TMA brings: the block's keys and values once, and a stage of queries for each step.
struct Inputs {
  HeadTile<bfloat16, KEYS, D> k, v;
  HeadTile<bfloat16, QUERIES, D> q[STAGES], dout[STAGES];
  float lse[STAGES][QUERIES], delta[STAGES][QUERIES];
  Mbarrier keys_landed, landed[STAGES];

  // One thread makes each call.
  __device__ void load_keys(const Maps& maps) {
    keys_landed.init(1);
    for (Mbarrier& each : landed) each.init(1);
    publish_barriers();
    keys_landed.arrive_expecting(sizeof(k) + sizeof(v));
    k.load(maps.k, keys_landed, blockIdx.x * KEYS, blockIdx.y);
    v.load(maps.v, keys_landed, blockIdx.x * KEYS, blockIdx.y);
  }

  __device__ void load_step(int step, const Maps& maps, const float* head_lse,
                            const float* head_delta) {
    int stage = step % STAGES, first = step * QUERIES;
    landed[stage].arrive_expecting(2 * sizeof(q[0]) + 2 * sizeof(lse[0]));
    q[stage].load(maps.q, landed[stage], first, blockIdx.y);
    dout[stage].load(maps.dout, landed[stage], first, blockIdx.y);
    load_bytes(lse[stage], head_lse + first, sizeof(lse[0]), landed[stage]);
    load_bytes(delta[stage], head_delta + first, sizeof(delta[0]), landed[stage]);
  }
};

// Turn transposed scores into weights, and dp into ds. A column is a query.
__device__ inline void differentiate(WarpgroupSums<QUERIES>& p, WarpgroupSums<QUERIES>& dp,
                                     const float* lse, const float* delta, float scale) {
#pragma unroll
  for (int i = 0; i < p.COUNT; ++i) {
    p[i] = exp2_approx((p[i] * scale - lse[p.column(i)]) * LOG2_E);
    dp[i] = p[i] * (dp[i] - delta[p.column(i)]);
  }
}

__device__ inline void store(bfloat16* rows, const WarpgroupSums<D>& sums, float factor) {
#pragma unroll
  for (int i = 0; i < sums.COUNT; i += 2) {
    round_pair(sums[i] * factor, sums[i + 1] * factor, &rows[sums.row(i) * D + sums.column(i)]);
  }
}

// 16 lanes take a row. They also clear its float32 sums of dq.
extern "C" __global__ void prepare(const bfloat16* out, const bfloat16* dout, float* delta,
                                   float* dq) {
  int first = 8 * (blockIdx.x * blockDim.x + threadIdx.x);
  auto x = Pack<bfloat16>::load(out + first), y = Pack<bfloat16>::load(dout + first);
  float sum = 0.0f;
  for (int i = 0; i < 8; ++i) sum += x[i] * y[i];
  sum = warp_reduce<D / 8>(sum, Add{});
  if (first % D == 0) delta[first / D] = sum;
  for (int i = 0; i < 8; i += 4) Pack<float>{}.store(dq + first + i);
}

// The sums of dq lie in the order of the registers: by step, by warp, by four sums, by lane. A
// thread takes eight columns of a row.
extern "C" __global__ void finish(const float* sums, bfloat16* dq, float scale) {
  unsigned first = 8 * (blockIdx.x * blockDim.x + threadIdx.x), row = first / D, column = first % D;
  unsigned warp = column / 64 * 4 + row % QUERIES / 16;
  sums += row / QUERIES * QUERIES * D + warp * SHARE + column % 64 * 16;
  float values[8];
  for (int i = 0; i < 8; ++i) {
    values[i] = scale * sums[(row % 8 * 4 + i / 2) * 4 + row % 16 / 8 * 2 + i % 2];
  }
  Pack<bfloat16>::round(values).store(dq + first);
}
