// Attention's backward pass on Hopper, step 1: five products on wgmma.
//
// A warpgroup owns 64 keys, and TMA streams the queries past. Its scores are transposed, a row for
// each key, so p and ds come out of their products as the register operands that dv and dk need.
// Only dq sums over the keys of both warpgroups: for it, ds goes through shared memory.
//
// Block: two warpgroups. Grid: x counts tiles of 128 keys, and y the heads.
// Needs: sm_90a
#include "steps.cuh"

struct Shared {
  Inputs in;
  HeadTile<bfloat16, KEYS, QUERIES> ds;
};

extern "C" __global__ void __launch_bounds__(OWNERS* WARPGROUP, 1)
    by_keys(const __grid_constant__ Maps maps, const float* lse, const float* delta, float* dq,
            bfloat16* dk, bfloat16* dv, int length, float scale) {
  extern __shared__ Shared memory[];
  Shared& shared = memory[0];
  Inputs& in = shared.in;
  int head = blockIdx.y * length, steps = length / QUERIES, owner = warpgroup_index();
  if (threadIdx.x == 0) {
    in.load_keys(maps);
    for (int step = 0; step < min(STAGES, steps); ++step) {
      in.load_step(step, maps, lse + head, delta + head);
    }
  }
  __syncthreads();

  int warp = threadIdx.x / 32;
  auto add_dq = [&](const WarpgroupSums<64>& share, int step) {
    add_share(dq + (head + step * QUERIES) * D + warp * SHARE, share);
  };

  WarpgroupSums<D> dk_sums = {}, dv_sums = {};
  in.keys_landed.wait(0);
  for (int step = 0; step < steps; ++step) {
    int stage = step % STAGES;
    in.landed[stage].wait(step / STAGES % 2);
    WarpgroupSums<QUERIES> p, dp;  // [key][query]
    start_scores(p, in.k, 64 * owner, in.q[stage]);
    start_scores(dp, in.v, 64 * owner, in.dout[stage]);
    wgmma_wait(p);
    dp.pin();
    differentiate(p, dp, in.lse[stage], in.delta[stage], scale);

    RegisterOperand<bfloat16, QUERIES> weights, ds;
    weights.round(p);
    ds.round(dp);
    write_rows(shared.ds, ds);
    publish_shared_writes();
    __syncthreads();  // ds is whole

    WarpgroupSums<64> share;  // 64 columns of dq
    start_dq(share, shared.ds, in.k, owner);
    start_sums(dv_sums, weights, in.dout[stage]);
    start_sums(dk_sums, ds, in.q[stage]);
    wgmma_wait<2>();
    share.pin();
    add_dq(share, step);
    wgmma_wait<0>();
    __syncthreads();  // nobody still reads ds or the stage
    if (threadIdx.x == 0 && step + STAGES < steps) {
      in.load_step(step + STAGES, maps, lse + head, delta + head);
    }
  }
  dk_sums.pin(), dv_sums.pin();
  int row = head + blockIdx.x * KEYS + 64 * owner;
  store(dk + row * D, dk_sums, scale);
  store(dv + row * D, dv_sums, 1.0f);
}
