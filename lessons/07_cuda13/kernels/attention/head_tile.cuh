// Rows of one head in shared memory, and attention's two products over them.
#pragma once

#include <hpclab/fragments.cuh>
#include <hpclab/wgmma.cuh>

namespace attention {

using namespace hpclab;

// ROWS queries, keys or values. A swizzled line holds 64 columns, so a wider head lies in slabs.
template <class T, int ROWS, int SIZE>
struct HeadTile {
  static constexpr int SLAB = 64, SLABS = SIZE / SLAB;

  OperandTile<T, ROWS> slabs[SLABS];

  // The map is of [batch, heads, rows, SIZE], with a box of one slab.
  __device__ void load(const TensorMap& map, Mbarrier& landed, int row, int head, int batch = 0) {
#pragma unroll
    for (int i = 0; i < SLABS; ++i) load_box(&slabs[i], map, landed, i * SLAB, row, head, batch);
  }

  // How wgmma finds 16 of the rows, when they are what a product sums over.
  __device__ unsigned long long rows_descriptor(int slice) const {
    constexpr unsigned SWIZZLE_128 = 1, EIGHT_LINES = 1024, NEXT_SLAB = sizeof(slabs[0]);
    unsigned start = shared_address(slabs) % (1 << 18) / 16;
    unsigned low = start + (slice * 2 * EIGHT_LINES / 16 + (NEXT_SLAB / 16 << 16));
    unsigned long long high = EIGHT_LINES / 16 | SWIZZLE_128 << 30;
    return high << 32 | low;
  }

  // Bring a warpgroup's 64 rows, from `top` on, into its registers.
  __device__ void read(RegisterOperand<T, SIZE>& rows, int top) const {
    int lane = threadIdx.x % 32, row = top + threadIdx.x % WARPGROUP / 32 * 16 + lane % 16;
#pragma unroll
    for (int i = 0; i < SIZE / 16; ++i) {
      int column = (i % 4 * 16 + lane / 16 * 8) ^ lane % 8 * 8;
      load_matrices<false>(rows.slices[i],
                           shared_address(&slabs[i / 4].items[row * SLAB + column]));
    }
  }
};

// Start `scores = q[top : top + 64] @ k.T`, as a batch of its own.
template <class T, int QUERIES, int KEYS, int SIZE>
__device__ inline void start_scores(WarpgroupSums<KEYS>& scores,
                                    const HeadTile<T, QUERIES, SIZE>& q, int top,
                                    const HeadTile<T, KEYS, SIZE>& k) {
  wgmma_begin();
#pragma unroll
  for (int i = 0; i < k.SLABS; ++i) wgmma(scores, q.slabs[i], top, k.slabs[i], 0, i > 0);
  wgmma_commit();
}

// The same with the queries in registers.
template <class T, int KEYS, int SIZE>
__device__ inline void start_scores(WarpgroupSums<KEYS>& scores, RegisterOperand<T, SIZE>& q,
                                    const HeadTile<T, KEYS, SIZE>& k) {
  wgmma_begin(q);
#pragma unroll
  for (int i = 0; i < q.SLICES; ++i) wgmma_slice(scores, q.slices[i], k.slabs[i / 4], 0, i % 4, i);
  wgmma_commit();
}

// Start `sums += weights @ v`, as a batch of its own. Without `keep`, the old sums are dropped.
// It may be a part of that product: the slices of 16 keys from BEGIN up to END.
template <int BEGIN = 0, int END = 16, class T, int KEYS, int SIZE>
__device__ inline void start_sums(WarpgroupSums<SIZE>& sums, RegisterOperand<T, KEYS>& weights,
                                  const HeadTile<T, KEYS, SIZE>& v, bool keep = true) {
  if constexpr (BEGIN == 0) wgmma_begin(sums, weights);
#pragma unroll
  for (int i = BEGIN; i < END && i < weights.SLICES; ++i) {
    spelling::wgmma<spelling::Types<T, T>, spelling::Transposes<2, true>>(
        sums.items, weights.slices[i], v.rows_descriptor(i), keep || i > 0);
  }
  wgmma_commit();
}

}  // namespace attention
