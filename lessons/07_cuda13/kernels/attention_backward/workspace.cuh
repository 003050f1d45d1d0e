// The backward pass's scratch memory. It is laid out in the order of the registers that use it.
#pragma once

#include "../../../05_attention/kernels/problem.cuh"

namespace attention::backward {

// A tile of queries has 8192 elements, whatever the head size, and each of 8 warps has a share.
constexpr int TILE = 8192, SHARE = 16 * 64;

// What a tile's queries know of their whole rows of scores.
template <int QUERIES>
struct alignas(16) Statistics {
  float lse[QUERIES];  // +inf for a query that is missing or sees no key: its weights are 0
  float delta[QUERIES];

  // Of every 16 queries a thread needs four, which so lie side by side.
  static __device__ int place(int query) {
    return query / 16 * 16 + query % 8 / 2 * 4 + query % 16 / 8 * 2 + query % 2;
  }
};

// A thread's values of one statistic. Shared memory is slow to answer while wgmma reads it, so as
// many as the registers can spare are asked for at once, well before `for_each` needs them.
template <int QUERIES>
struct OwnValues {
  static constexpr int EARLY = 4;

  const float (&values)[QUERIES];
  Pack<float> early[EARLY];

  __device__ explicit OwnValues(const float (&values)[QUERIES]) : values(values) {
#pragma unroll
    for (int slice = 0; slice < EARLY; ++slice) early[slice] = load(slice);
  }

  __device__ Pack<float> load(int slice) const {
    return Pack<float>::load(&values[16 * slice + threadIdx.x % 4 * 4]);
  }

  // Call `update(i, value)` for each of the thread's transposed scores, with its query's value.
  template <class Update>
  __device__ void for_each(Update update) const {
#pragma unroll
    for (int slice = 0; slice < QUERIES / 16; ++slice) {
      Pack<float> four = slice < EARLY ? early[slice] : load(slice);
#pragma unroll
      for (int i = 0; i < 8; ++i) update(8 * slice + i, four[i / 4 * 2 + i % 2]);
    }
  }
};

// Each head of each sequence starts a tile of its own.
template <int SIZE>
struct Workspace {
  static constexpr int QUERIES = TILE / SIZE;

  Statistics<QUERIES>* statistics;  // [heads, tiles]
  float* dq;                        // [heads, tiles, 8 warps, 8 pieces, 32 lanes, 4 sums]
  unsigned* jobs_taken;
  long long tiles;

  template <class T>
  __device__ long long first_tile(const Problem<T>& problem, const Sequence& sequence,
                                  int head) const {
    long long before = (long long)sequence.index * ((problem.query_rows + QUERIES - 1) / QUERIES);
    if (problem.query_offsets) before = sequence.first_query / QUERIES + sequence.index;
    return head * tiles + before;
  }
};

}  // namespace attention::backward
