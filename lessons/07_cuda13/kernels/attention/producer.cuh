// The producer of the library's kernel: a warp that draws jobs and loads their tiles.
//
// A job's keys go from the last tile to the first, so the tile that needs a mask comes first.
#pragma once

#include <hpclab/dependent_launch.cuh>
#include <hpclab/reduce.cuh>

#include "block.cuh"

namespace attention {

template <class Block>
struct Producer {
  Block& block;
  const TensorMap &q, &k, &v;
  bool leads = threadIdx.x % WARP == 0;  // the lane that follows the rings, and talks to TMA
  int tails = 0;

  static constexpr unsigned NEVER = 0xfffffff0u;  // a count at which atomicInc would start again

  // With `taken`, jobs are drawn from that counter. Without it, the blocks have equal shares.
  __device__ void run(int together, unsigned* taken) {
    Jobs<typename Block::T, Block::QUERIES, Block::KEYS> jobs{block.problem, together};
    if (block.problem.query_offsets) wait_for_previous_kernel();  // which checks them
    for (int number = blockIdx.x, count = 0;; ++count) {
      Job job = jobs.find(number);
      announce(job, count);
      if (job.tiles == 0) return;
      for (int tile = job.tiles - 1; tile >= 0; --tile) {
        load(k, job, tile);
        if (taken && tile == min(job.tiles - 1, 2)) number = draw(taken);  // late, but in time
        load_values(job, tile);
      }
      number = __shfl_sync(ALL_LANES, number, 0) + gridDim.x;
    }
  }

 private:
  // ptxas would shuffle the result of an atomicAdd at once, and so wait for it here.
  __device__ int draw(unsigned* taken) const {
    wait_for_previous_kernel();  // which clears the counter
    return leads ? atomicInc(taken, NEVER) : 0;
  }

  // Tell the consumers of a job, and load its queries.
  __device__ void announce(const Job& job, int count) {
    if (!leads) return;
    auto [stage, parity] = block.query_ring.position;
    Mbarrier& full = block.notes.queries.full[stage];
    block.notes.queries.empty[stage].wait(parity ^ 1);
    block.query_ring.position.advance();
    block.job(count) = job;
    if (job.tiles == 0) return full.arrive();
    full.arrive_expecting(sizeof(typename Block::Queries));
    block.tiles.queries[stage].load(q, full, job.row, job.head, job.batch);
  }

  __device__ void load(const TensorMap& map, const Job& job, int tile) {
    if (!leads) return;
    block.ring.produce([&](typename Block::Tile& to, Mbarrier& full) {
      to.load(map, full, job.first_key + tile * Block::KEYS, job.key_head, job.batch);
    });
  }

  // TMA gives zeros past the tensor's end, but rows past a sequence's end may hold anything, and a
  // weight of zero does not hide a NaN. So such a tile lands on a barrier of its own, and the warp
  // clears those rows before it calls the stage full.
  __device__ void load_values(const Job& job, int tile) {
    int rows = job.keys - tile * Block::KEYS;
    if (rows >= Block::KEYS || job.first_key + job.keys == block.problem.key_rows) {
      return load(v, job, tile);
    }
    int stage = __shfl_sync(ALL_LANES, block.ring.position.stage, 0);
    auto& values = block.tiles.stages[stage];
    Mbarrier& landed = block.notes.tail;
    if (leads) {
      block.notes.stages.empty[stage].wait(block.ring.position.parity ^ 1);
      block.ring.position.advance();
      landed.arrive_expecting(sizeof(values));
      values.load(v, landed, job.first_key + tile * Block::KEYS, job.key_head, job.batch);
    }
    __syncwarp();
    landed.wait(tails++ % 2);
    for (auto& slab : values.slabs) {
      uint4* packs = reinterpret_cast<uint4*>(slab.items);  // eight to a row
#pragma unroll 1
      for (int i = 8 * rows + threadIdx.x % WARP; i < 8 * Block::KEYS; i += WARP) packs[i] = {};
    }
    publish_shared_writes();
    __syncwarp();
    if (leads) block.notes.stages.full[stage].arrive();
  }
};

}  // namespace attention
