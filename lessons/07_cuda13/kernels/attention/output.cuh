// The end of a job: each consumer warp stores its 16 rows of the result, and their log-sum-exps.
#pragma once

#include <hpclab/reduce.cuh>

#include "block.cuh"

namespace attention {

template <class Block>
struct Output {
  using Sums = WarpgroupSums<Block::SIZE>;

  const Block& block;
  const TensorMap& map;

  template <class Softmax>
  __device__ void store(const Job& job, const Sums& sums, Softmax& softmax) const {
    float share[2];
    softmax.finish(share);
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP;
    if (__all_sync(ALL_LANES, 16 * warp + 16 <= job.queries)) {
      send(job, sums, share, warp);
    } else {  // TMA would write into the next sequence
      carry(job, sums, share, 16 * warp + lane / 4);
    }

    const auto& problem = block.problem;
    int query = 16 * warp + lane / 4 + lane % 2 * 8;  // two of a row's four lanes have one each
    if (problem.lse.data && lane % 4 < 2 && query < job.queries) {
      float reference = lane % 2 ? softmax.reference[1] : softmax.reference[0];
      float total = lane % 2 ? softmax.total[1] : softmax.total[0];
      Rows<float> lse = problem.lse.rows(job.batch, job.head, job.row);
      *lse[query] = __fmul_rn(reference, problem.scale) + __logf(total);
    }
    __syncwarp();  // or ptxas takes the whole main loop for divergent
  }

  // Before the block ends, and its shared memory with it.
  __device__ void close() const {
    if (threadIdx.x % WARP == 0) wait_for_store_reads<0>();
  }

 private:
  __device__ void send(const Job& job, const Sums& sums, const float (&share)[2], int warp) const {
    auto& parcels = block.tiles.parcels[warp];
    close();
    __syncwarp();
#pragma unroll
    for (int slab = 0; slab < Block::Tile::SLABS; ++slab) {
      parcels[slab].fill([&](int i) { return sums[32 * slab + i] * share[i / 2 % 2]; });
    }
    publish_shared_writes();
    __syncwarp();
    if (threadIdx.x % WARP != 0) return;
#pragma unroll
    for (int slab = 0; slab < Block::Tile::SLABS; ++slab) {
      store_box(map, &parcels[slab], 64 * slab, job.row + 16 * warp, job.head, job.batch);
    }
    commit_stores();
  }

  __device__ void carry(const Job& job, const Sums& sums, const float (&share)[2], int top) const {
    auto out = block.problem.out.rows(job.batch, job.head, job.row);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (top + 8 * r >= job.queries) continue;
#pragma unroll
      for (int i = 2 * r; i < sums.COUNT; i += 4) {
        round_pair(sums[i] * share[r], sums[i + 1] * share[r], out[top + 8 * r] + sums.column(i));
      }
    }
  }
};

}  // namespace attention
