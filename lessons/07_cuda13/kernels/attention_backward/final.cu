// Attention's backward pass on Hopper, for heads of 64 and 128, any lengths and any strides.
//
// It is step 2 with edges, groups of heads and packed sequences. A block stays on its SM and
// takes job after job, so the next keys load while the last gradients are stored. around.cu runs
// before and after. The five products and their layout follow FlashAttention-3 (Shah et al., 2024).
//
// Block: two warpgroups own 64 keys each, and a thread of a third loads. A step takes 64 queries of
// a head of 128, or 128 of a head of 64. Grid: at most a block for each SM.
// Needs: sm_90a
#include <hpclab/fast_math.cuh>

#include "block.cuh"
#include "edges.cuh"

namespace attention::backward {

// The shuffle shows the compiler that a warp agrees, so the value can take a uniform register.
__device__ inline int uniform(int value) { return __shfl_sync(0xffffffffu, value, 0); }

template <class T, int SIZE>
struct Owner {
  static constexpr int QUERIES = TILE / SIZE;

  Block<T, SIZE>& block;
  const Problem<T>& problem;
  const Workspace<SIZE>& workspace;
  int index;
  int warp = uniform(threadIdx.x / 32);
  RingPosition<Block<T, SIZE>::STAGES> at = {};
  RingPosition<2> written = {}, read = {};  // of ds

  __device__ void run(const Gradients<T>& gradients) {
    for (unsigned taken = 0;; ++taken) {
      block.key_ring.await_full({0, int(taken % 2)});
      const Job& job = block.jobs[taken % block.JOBS];
      if (uniform(job.steps) < 0) return;
      WarpgroupSums<SIZE> dk = {}, dv = {};
      sum(job, dk, dv);

      int key = job.first_key + 16 * warp, row = job.sequence.first_key + key;
      auto store = [&](const Heads<T>& to, const WarpgroupSums<SIZE>& sums, float factor) {
        store_rows(to.rows(job.sequence.batch, job.head, row), job.sequence.keys - key, sums,
                   factor, block.outboxes[warp]);
      };
      store(gradients.v, dv, 1.0f);
      store(gradients.k, dk, problem.scale);
    }
  }

  // All steps of a job. It releases the keys.
  __device__ void sum(const Job& job, WarpgroupSums<SIZE>& dk, WarpgroupSums<SIZE>& dv) {
    const Sequence& sequence = job.sequence;
    int steps = uniform(job.steps), begin = uniform(job.tiles.begin), end = uniform(job.tiles.end);
    if (steps == 0) return block.key_ring.release({});
    int last_key = job.first_key + 64 * index + 63;
    int blind_tiles = (max(last_key - sequence.highest, 0) + QUERIES - 1) / QUERIES;
    int masked_tiles = uniform(last_key < sequence.keys ? blind_tiles : end);
    int ragged_tile = uniform(problem.query_offsets ? sequence.queries / QUERIES : -1);
    int seen = uniform(sequence.keys_seen(0, sequence.queries).end - job.first_key);
    if (seen < KEYS) clear_from(seen, block.k, block.v);

    int tile = begin, dq_tile = uniform(job.first_tile);  // dq is a step behind
    auto add_dq = [&](const WarpgroupSums<64>& share) {
      block.ds_ring.release(read);
      read.advance();
      add_share(workspace.dq + (long long)dq_tile * TILE + warp * SHARE, share);
      dq_tile += tile == begin ? int(workspace.tiles) - (end - begin - 1) : 1;
    };

    dk.pin(), dv.pin();
    for (int step = 0; step < steps; ++step) {
      auto& [q, dout] = block.stages[at.stage];
      const Statistics<QUERIES>& statistics = block.statistics[at.stage];
      block.stage_ring.await_full(at);
      if (tile == ragged_tile) clear_from(sequence.queries % QUERIES, q, dout);

      pin(index);  // or the descriptors of k and v are kept through the loop, and spill
      WarpgroupSums<QUERIES> p, dp;
      OwnValues<QUERIES> lses(statistics.lse);
      start_scores(p, block.k, 64 * index, q);
      start_scores(dp, block.v, 64 * index, dout);
      wgmma_wait<1>();
      p.pin();
      lses.for_each([&](int i, float lse) {
        p[i] = exp2_approx((__fmul_rn(p[i], problem.scale) - lse) * LOG2_E);
      });
      OwnValues<QUERIES> deltas(statistics.delta);
      // Here, the branch also keeps ptxas from lifting the wait for dp above the exponentials.
      if (tile < masked_tiles) mask(p, sequence, job.first_key + 64 * index, tile * QUERIES);
      wgmma_wait(dp);
      deltas.for_each([&](int i, float delta) { dp[i] = p[i] * (dp[i] - delta); });

      RegisterOperand<T, QUERIES> weights, ds;
      weights.round(p);
      ds.round(dp);
      block.ds_ring.await_empty(written);
      write_rows(block.ds[written.stage], ds);
      start_sums(dv, weights, dout);

      // The other owner needs this ds a step later, so its fence waits until all has been started.
      auto hand_over = [&] {
        publish_shared_writes();
        block.ds_ring.hand_over(written);
      };
      if (step == 0) {
        start_sums(dk, ds, q);
        hand_over();
        wgmma_wait<0>();
      } else {
        WarpgroupSums<64> share;
        block.ds_ring.await_full(read);
        start_dq(share, block.ds[read.stage], block.k, index);
        start_sums(dk, ds, q);
        hand_over();
        wgmma_wait<1>();
        share.pin();
        add_dq(share);
        wgmma_wait<0>();
      }
      block.stage_ring.release_as_thread(at);
      at.advance();
      written.advance();
      if (++tile == end) tile = begin;
    }
    dk.pin(), dv.pin();

    WarpgroupSums<64> share;
    block.ds_ring.await_full(read);
    start_dq(share, block.ds[read.stage], block.k, index);
    wgmma_wait(share);
    block.key_ring.release({});
    add_dq(share);
  }
};

template <class T, int SIZE>
__global__ void __launch_bounds__((OWNERS + 1) * WARPGROUP, 1)
    by_keys(const __grid_constant__ Maps maps, Problem<T> problem, Gradients<T> gradients,
            Workspace<SIZE> workspace, int together) {
  extern __shared__ __align__(1024) unsigned char memory[];
  auto& block = *reinterpret_cast<Block<T, SIZE>*>(memory);
  if (threadIdx.x == 0) block.init();
  __syncthreads();

  if (int warpgroup = warpgroup_index(); warpgroup < OWNERS) {
    grow_registers<232>();
    Owner<T, SIZE>{block, problem, workspace, warpgroup}.run(gradients);
  } else {
    shrink_registers<40>();
    if (threadIdx.x % WARPGROUP == 0) block.produce(maps, problem, workspace, together);
  }
}

}  // namespace attention::backward
