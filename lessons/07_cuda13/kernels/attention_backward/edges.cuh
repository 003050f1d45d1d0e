// Where a tile crosses the diagonal, or the end of a sequence.
#pragma once

#include <hpclab/named_barrier.cuh>

#include "../../../05_attention/kernels/problem.cuh"
#include "products.cuh"

namespace attention::backward {

// Past the end of a packed sequence, TMA brings the next one. That may hold a NaN, which a weight
// of 0 would not stop. So all owners together clear two tiles, from `row` on.
template <class T, int ROWS, int SIZE>
__device__ inline void clear_from(int row, HeadTile<T, ROWS, SIZE>& a, HeadTile<T, ROWS, SIZE>& b) {
#pragma unroll 1
  for (int at = 64 * row + 8 * threadIdx.x; at < 64 * ROWS; at += 8 * 32 * WARPS) {
    for (auto& slab : a.slabs) Pack<T>{}.store(slab.items + at);
    for (auto& slab : b.slabs) Pack<T>{}.store(slab.items + at);
  }
  publish_shared_writes();
  barrier_sync(1, 32 * WARPS);
}

// A key has no weight for the queries that come too early to see it, and a missing key has none at
// all. A thread's weights are in two rows, so they have two keys.
template <int QUERIES>
__device__ inline void mask(WarpgroupSums<QUERIES>& weights, const Sequence& sequence,
                            int first_key, int first_query) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    int key = first_key + weights.row(2 * half);
    int blind = key < sequence.keys ? key - sequence.highest - first_query : QUERIES;
    blind -= weights.column(0);
#pragma unroll
    for (int i = 0; i < weights.COUNT; ++i) {
      if (i / 2 % 2 == half && i / 4 * 8 + i % 2 < blind) weights[i] = 0.0f;
    }
  }
}

// A warp stores the first `count` of its 16 rows, through shared memory, 16 bytes to a lane.
template <class T, int SIZE>
__device__ inline void store_rows(Rows<T> rows, int count, const WarpgroupSums<SIZE>& sums,
                                  float factor, Parcel<T>* parcels) {
#pragma unroll
  for (int slab = 0; slab < SIZE / 64; ++slab) {
    parcels[slab].fill([&](int i) { return factor * sums[32 * slab + i]; });
  }
  __syncwarp();
  constexpr int LANES = SIZE / 8;  // to a row
  int top = threadIdx.x % 32 / LANES, column = threadIdx.x % LANES * 8;
  T* to = rows[top] + column;
#pragma unroll
  for (int row = 0; row < 16; row += 32 / LANES, to += 32 / LANES * rows.stride) {
    auto pack = Pack<T>::load(parcels[column / 64].at(top + row, column % 64));
    if (top + row < count) pack.store(to);
  }
  __syncwarp();
}

}  // namespace attention::backward
