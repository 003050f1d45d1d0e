// What the backward pass adds to the forward pass's products: ds in shared memory, and dq from it.
#pragma once

#include <hpclab/outbox.cuh>

#include "../attention/head_tile.cuh"

namespace attention::backward {

constexpr int OWNERS = 2;  // warpgroups, each with 64 keys
constexpr int KEYS = 64 * OWNERS, WARPS = 4 * OWNERS;

struct Maps {
  TensorMap q, k, v, dout;
};

// An owner writes its 64 rows of ds, [key][query]. A slice is the four 8x8 matrices of a stmatrix.
template <class T, int QUERIES>
__device__ inline void write_rows(HeadTile<T, KEYS, QUERIES>& to,
                                  const RegisterOperand<T, QUERIES>& ds) {
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < ds.SLICES; ++i) {
    Parcel<T>& rows = reinterpret_cast<Parcel<T>*>(&to.slabs[i / 4])[warp];
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(rows.at(lane % 16, i % 4 * 16 + lane / 16 * 8))),
                 "r"(ds.slices[i][0]), "r"(ds.slices[i][1]), "r"(ds.slices[i][2]),
                 "r"(ds.slices[i][3])
                 : "memory");
  }
}

// Start an owner's share of `dq = ds^T @ k`, as a batch of its own. The product sums down the rows
// of both tiles. It is 64 x 128 or 128 x 64, and a share is one of its two squares.
template <class T, int QUERIES, int SIZE>
__device__ inline void start_dq(WarpgroupSums<64>& share, const HeadTile<T, KEYS, QUERIES>& ds,
                                const HeadTile<T, KEYS, SIZE>& k, int owner) {
  static_assert(QUERIES * SIZE == OWNERS * 64 * 64);
  using Slab = HeadTile<T, KEYS, 64>;
  auto& a = reinterpret_cast<const Slab&>(ds.slabs[QUERIES > 64 ? owner : 0]);
  auto& b = reinterpret_cast<const Slab&>(k.slabs[SIZE > 64 ? owner : 0]);
  wgmma_begin();
#pragma unroll
  for (int i = 0; i < KEYS / 16; ++i) {
    spelling::wgmma<spelling::Types<T, T>, spelling::Transposes<2, true, true>>(
        share.items, a.rows_descriptor(i), b.rows_descriptor(i), i > 0);
  }
  wgmma_commit();
}

// A warp adds its part of a share to global memory, in the order of its registers. One atomic
// takes four floats from each lane, and covers four whole lines.
__device__ inline void add_share(float* to, const WarpgroupSums<64>& share) {
#pragma unroll
  for (int i = 0; i < share.COUNT; i += 4) {
    asm volatile(
        "red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to + 32 * i + threadIdx.x % 32 * 4),
        "f"(share[i]), "f"(share[i + 1]), "f"(share[i + 2]), "f"(share[i + 3])
        : "memory");
  }
}

}  // namespace attention::backward
