// Attention's backward pass on Hopper, step 2: let the warpgroups drift apart.
//
// Two barriers a step keep the warpgroups in time, so both take their exponentials at once, and the
// Tensor Cores wait. Here a producer loads, and dq is found a step late, from a ds that the other
// warpgroup wrote long ago. One can then multiply while the other takes exponentials.
//
// Block: two warpgroups and a producer. Grid: x counts tiles of 128 keys, and y the heads.
// Needs: sm_90a
#include "steps.cuh"

struct Shared {
  Inputs in;
  HeadTile<bfloat16, KEYS, QUERIES> ds[2];
  Mbarrier stage_empty[STAGES], ds_full[2], ds_empty[2];
};

extern "C" __global__ void __launch_bounds__((OWNERS + 1) * WARPGROUP, 1)
    by_keys(const __grid_constant__ Maps maps, const float* lse, const float* delta, float* dq,
            bfloat16* dk, bfloat16* dv, int length, float scale) {
  extern __shared__ Shared memory[];
  Shared& shared = memory[0];
  Inputs& in = shared.in;
  int head = blockIdx.y * length, steps = length / QUERIES, owner = warpgroup_index();
  if (threadIdx.x == 0) {
    for (Mbarrier& each : shared.stage_empty) each.init(OWNERS * WARPGROUP);
    for (int i = 0; i < 2; ++i) shared.ds_full[i].init(WARPS), shared.ds_empty[i].init(WARPS);
    in.load_keys(maps);
  }
  __syncthreads();

  if (owner == OWNERS) {
    shrink_registers<24>();
    for (int step = 0; threadIdx.x % WARPGROUP == 0 && step < steps; ++step) {
      shared.stage_empty[step % STAGES].wait((step / STAGES + 1) % 2);
      in.load_step(step, maps, lse + head, delta + head);
    }
    return;
  }
  grow_registers<240>();

  int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  auto arrive = [&](Mbarrier& barrier) {
    __syncwarp();
    if (lane == 0) barrier.arrive();
  };
  auto start_share = [&](WarpgroupSums<64>& share, int step) {
    shared.ds_full[step % 2].wait(step / 2 % 2);
    start_dq(share, shared.ds[step % 2], in.k, owner);
  };
  auto add_dq = [&](const WarpgroupSums<64>& share, int step) {
    arrive(shared.ds_empty[step % 2]);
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
    shared.ds_empty[step % 2].wait((step / 2 + 1) % 2);
    write_rows(shared.ds[step % 2], ds);
    start_sums(dv_sums, weights, in.dout[stage]);
    publish_shared_writes();
    arrive(shared.ds_full[step % 2]);

    if (step == 0) {
      start_sums(dk_sums, ds, in.q[stage]);
      wgmma_wait<0>();
    } else {
      WarpgroupSums<64> share;  // 64 columns of dq
      start_share(share, step - 1);
      start_sums(dk_sums, ds, in.q[stage]);
      wgmma_wait<1>();
      share.pin();
      add_dq(share, step - 1);
      wgmma_wait<0>();
    }
    shared.stage_empty[stage].arrive();  // every thread, for each has read lse and delta itself
  }
  WarpgroupSums<64> share;
  start_share(share, steps - 1);
  wgmma_wait(share);
  add_dq(share, steps - 1);

  dk_sums.pin(), dv_sums.pin();
  int row = head + blockIdx.x * KEYS + 64 * owner;
  store(dk + row * D, dk_sums, scale);
  store(dv + row * D, dv_sums, 1.0f);
}
