// wgmma: a warpgroup, four neighbouring warps, multiplies tiles that lie in shared memory. The
// instruction only starts the work, so a kernel goes: `wgmma_begin`, some `wgmma`s, `wgmma_commit`,
// anything else, `wgmma_wait`. Until that wait, leave the tiles and the accumulator alone.
#pragma once

#include <hpclab/major.cuh>
#include <hpclab/tma.cuh>
#include <hpclab/wgmma_instruction.cuh>

namespace hpclab {

constexpr int WARPGROUP = 128;

// EXTENT rows of A, or columns of B, by 128 bytes of K, as TMA's 128-byte swizzle lays them out.
// K-major, it has a line of 128 bytes for each of them. MN-major, it is square slabs of 64, as many
// as cover EXTENT, each with a line for each k.
template <class T, int EXTENT, Major MAJOR = Major::K>
struct alignas(1024) OperandTile {
  static constexpr int K = 128 / sizeof(T);
  static constexpr int SLICES = 4;  // one wgmma takes 32 bytes of K
  static constexpr int SLAB = 64;
  static_assert(MAJOR == Major::K || sizeof(T) == 2, "only 16-bit operands can be transposed");

  T items[(MAJOR == Major::K ? EXTENT : (EXTENT + SLAB - 1) / SLAB * SLAB) * K];

  // How wgmma finds one slice of K, from row or column `first` on, a multiple of 64.
  __device__ unsigned long long descriptor(int first, int slice) const {
    constexpr unsigned SWIZZLE_128 = 1, EIGHT_LINES = 1024, NEXT_SLAB = SLAB * 128;
    constexpr unsigned SLICE_BYTES = MAJOR == Major::K ? 32 : 16 * 128;
    // Its fields count in 16 bytes. In a cluster, the upper bits of an address name the block.
    unsigned start = shared_address(items) % (1 << 18) / 16 + first * (128 / 16);
    unsigned low = start + (slice * SLICE_BYTES / 16 + (NEXT_SLAB / 16 << 16));
    unsigned long long high = EIGHT_LINES / 16 | SWIZZLE_128 << 30;
    return high << 32 | low;
  }

  // Load the tile that starts at (`first`, `k`) of a matrix in a batch. SHARERS blocks of a cluster
  // may want the same tile: then each loads a part of its lines, and multicasts it. The map's box
  // is that part: EXTENT / SHARERS lines if K-major, and 64 / SHARERS if not.
  template <int SHARERS = 1>
  __device__ void load(const TensorMap& map, Mbarrier& landed, int first, int k, int batch,
                       int rank = 0) {
    auto box = [&](T* to, int x, int y) {
      if constexpr (SHARERS == 1) {
        load_box(to, map, landed, x, y, batch);
      } else {
        int skipped = rank * (MAJOR == Major::K ? EXTENT : K) / SHARERS;
        multicast_box(to + skipped * K, map, landed, (1 << SHARERS) - 1, x, y + skipped, batch);
      }
    };
    if constexpr (MAJOR == Major::K) {
      box(items, k, first);
    } else {
#pragma unroll
      for (int slab = 0; slab < EXTENT; slab += SLAB) box(items + slab * K, first + slab, k);
    }
  }
};

// The type in which products of T add up.
// clang-format off
template <class T> struct SumOf { using type = float; };
template <> struct SumOf<signed char> { using type = int; };
// clang-format on

// The compiler takes a wgmma to be over when it was issued. This makes no instruction, but no use
// of the register is moved across it.
__device__ inline void pin(float& item) { asm volatile("" : "+f"(item)::"memory"); }
__device__ inline void pin(int& item) { asm volatile("" : "+r"(item)::"memory"); }
__device__ inline void pin(unsigned& item) { asm volatile("" : "+r"(item)::"memory"); }

// A thread's share of 64 x N sums. Each warp has 16 rows, laid out as N / 8 of mma.sync's
// accumulators side by side. N is a multiple of 16 from 32 to 256. Products of int8 add up in
// `int`.
template <int N, class Sum = float>
struct WarpgroupSums {
  static constexpr int COUNT = N / 2;

  Sum items[COUNT];

  static __device__ int row(int i) {
    return threadIdx.x % WARPGROUP / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8;
  }
  static __device__ int column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  __device__ Sum& operator[](int i) { return items[i]; }
  __device__ Sum operator[](int i) const { return items[i]; }

  __device__ void pin() {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) hpclab::pin(items[i]);
  }
};

// A thread's share of a 64 x K operand A in registers, 16 of K to a slice. Its layout is that of
// 64 x K sums, so one product's result becomes the next one's operand by rounding alone.
template <class T, int K>
struct RegisterOperand {
  static constexpr int SLICES = K / 16;

  unsigned slices[SLICES][4];

  __device__ void round(const WarpgroupSums<K>& sums) {
#pragma unroll
    for (int i = 0; i < sums.COUNT; i += 2) {
      slices[i / 8][i / 2 % 4] = Pack<T, 2>::round({sums[i], sums[i + 1]}).bits();
    }
  }

  __device__ void pin() {
#pragma unroll
    for (int i = 0; i < 4 * SLICES; ++i) hpclab::pin(slices[i / 4][i % 4]);
  }
};

// Comes before a batch of wgmmas, so that they see what ordinary instructions left in registers.
template <class... Registers>
__device__ inline void wgmma_begin(Registers&... used) {
  (used.pin(), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Start `sums += a[row : row + 64] @ b[column : column + N]`, over one slice of K. Without `keep`,
// the old sums are dropped instead.
template <class Sums, class A, int ROWS, Major A_MAJOR, class B, int COLUMNS, Major B_MAJOR>
__device__ inline void wgmma_slice(Sums& sums, const OperandTile<A, ROWS, A_MAJOR>& a, int row,
                                   const OperandTile<B, COLUMNS, B_MAJOR>& b, int column, int slice,
                                   bool keep) {
  using Transposes = spelling::Transposes<sizeof(A), A_MAJOR == Major::MN, B_MAJOR == Major::MN>;
  spelling::wgmma<spelling::Types<A, B>, Transposes>(sums.items, a.descriptor(row, slice),
                                                     b.descriptor(column, slice), keep);
}

// The same with one slice of a `RegisterOperand` as A. It too must be left alone until the wait.
template <int N, class T, int COLUMNS, Major B_MAJOR>
__device__ inline void wgmma_slice(WarpgroupSums<N>& sums, const unsigned (&a)[4],
                                   const OperandTile<T, COLUMNS, B_MAJOR>& b, int column, int slice,
                                   bool keep) {
  using Transposes = spelling::Transposes<sizeof(T), B_MAJOR == Major::MN>;
  spelling::wgmma<spelling::Types<T, T>, Transposes>(sums.items, a, b.descriptor(column, slice),
                                                     keep);
}

// A product over the tiles' whole K.
template <class Sums, class TileA, class TileB>
__device__ inline void wgmma(Sums& sums, const TileA& a, int row, const TileB& b, int column,
                             bool keep = true) {
#pragma unroll
  for (int slice = 0; slice < TileA::SLICES; ++slice) {
    wgmma_slice(sums, a, row, b, column, slice, keep || slice > 0);
  }
}

// Close a batch.
__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Wait until all but the newest PENDING batches are done with their tiles.
template <int PENDING>
__device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Wait for every batch, after which `sums` can be read.
template <int N, class Sum>
__device__ inline void wgmma_wait(WarpgroupSums<N, Sum>& sums) {
  wgmma_wait<0>();
  sums.pin();
}

// This thread's warpgroup. The shuffle shows the compiler that a warp agrees on it, so that what
// is computed from it can stay in the uniform registers from which wgmma takes its descriptors.
__device__ inline int warpgroup_index() {
  return __shfl_sync(0xffffffffu, threadIdx.x / WARPGROUP, 0);
}

// A warpgroup hands registers back to its block, down to COUNT a thread, and another takes them.
template <int COUNT>
__device__ inline void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
__device__ inline void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

}  // namespace hpclab
