// A patch: the pixels that the 3x3 windows of a tile cover, each a swizzled line of 64 channels.
// The tile is 8 outputs wide, because wgmma reads its operands in groups of 8 lines.
#pragma once

#include <hpclab/wgmma.cuh>

namespace hpclab {

template <class T, int HEIGHT>
struct alignas(1024) Patch {
  static constexpr int WIDTH = 8, PITCH = WIDTH + 2, LINE = 128;
  static constexpr int BYTES = (HEIGHT + 2) * PITCH * LINE;

  T items[BYTES / sizeof(T)];

  // How wgmma finds a slice of one tap's pixels. An `OperandTile` has its groups of 8 lines back to
  // back, and here they are a row of the patch apart. The swizzle depends on the address alone, so
  // an operand may begin at any line.
  __device__ unsigned long long descriptor(int tap, int slice) const {
    constexpr unsigned SWIZZLE_128 = 1;
    int line = tap / 3 * PITCH + tap % 3;
    unsigned start = shared_address(items) / 16 % (1 << 14) + (line * LINE + slice * 32) / 16;
    unsigned long long high = PITCH * LINE / 16 | SWIZZLE_128 << 30;
    return high << 32 | start;
  }

  // The same with the pixels as K. A slice is two rows of the tile, and the operand's slabs are
  // three neighbouring taps, so each begins one line after the last.
  __device__ unsigned long long three_taps(int row) const {
    return descriptor(0, 0) + (row * PITCH * LINE / 16 + (LINE / 16 << 16));
  }
};

// Start `sums += a @ b` over one slice of K, for operands that are given as descriptors.
template <class T, Major A_MAJOR = Major::K, Major B_MAJOR = Major::K, int N>
__device__ inline void wgmma_by_descriptors(WarpgroupSums<N>& sums, unsigned long long a,
                                            unsigned long long b) {
  using Transposes = spelling::Transposes<sizeof(T), A_MAJOR == Major::MN, B_MAJOR == Major::MN>;
  spelling::wgmma<spelling::Types<T, T>, Transposes>(sums.items, a, b, true);
}

// When the sums are filters by pixels, a thread's eight from 8 * `block` on are its part of 16
// filters by 16 pixels. A transposing stmatrix or ldmatrix finds them in an NHWC tile, of a
// swizzled line for each pixel, if each lane names this address.
__device__ inline unsigned address_of_block(const void* tile, int block) {
  int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
  int pixel = lane / 16 * 8 + lane % 8, piece = 2 * warp + lane / 8 % 2;
  return shared_address(tile) + pixel * 128 + (piece ^ lane % 8) * 16 + block * 16 * 128;
}

__device__ inline void store_transposed(unsigned address, uint4 pairs) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
      "r"(pairs.x), "r"(pairs.y), "r"(pairs.z), "r"(pairs.w)
      : "memory");
}

}  // namespace hpclab
