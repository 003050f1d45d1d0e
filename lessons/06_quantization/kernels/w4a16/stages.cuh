// What the final kernel is given, how a stage of its ring is laid out, and the copies that fill
// one.
#pragma once

#include <hpclab/async_copy.cuh>
#include <hpclab/reduce.cuh>
#include <hpclab/shared_tile.cuh>

#include "copy_word.cuh"

namespace w4a16 {

using namespace hpclab;

constexpr int DEPTH = 128;  // the values of k that a warp takes from a stage

// Every operand starts on a multiple of 16 bytes, and so does each row of x and of the weights.
template <class T>
struct Problem {
  const T* x;                        // [m, k]
  const unsigned char* weights;      // [n, k * BITS / 8]
  const unsigned char* scales;       // [n, groups]
  const unsigned char* zero_points;  // [n, groups]
  const T* bias;                     // [n], or null
  T* y;                              // [m, n]
  int m, n, k;
  unsigned per_group;  // 2^32 / a group's size, rounded up, or 0 if a row is one group
  unsigned groups;     // of a row, or 0 if all rows share one scale
  unsigned lead;       // how many stages before its end a block lets the next kernel start

  // Where the scale of a weight lies.
  __device__ unsigned group(unsigned output, unsigned k) const {
    return output * groups + __umulhi(k, per_group);
  }
};

// How the weights are quantized. Every SPAN values of k lie in one group.
template <int BITS_, class Scale_, int SPAN_, bool ZERO_POINTS_>
struct Format {
  using Scale = Scale_;
  static constexpr int BITS = BITS_, SPAN = SPAN_;
  static constexpr bool ZERO_POINTS = ZERO_POINTS_;
};

// A warp multiplies TILES_N tiles of 16 outputs by up to M rows of x, in tiles of 8. An SM has the
// registers for BLOCKS blocks.
template <int WARPS_N_, int WARPS_K_, int TILES_N_, int M_, int STAGES_, int BLOCKS_>
struct Tiling {
  static constexpr int WARPS_N = WARPS_N_, WARPS_K = WARPS_K_, STAGES = STAGES_, BLOCKS = BLOCKS_;
  static constexpr int TILES_N = TILES_N_, TILES_M = (M_ + 7) / 8;
  static constexpr int THREADS = WARP * WARPS_N * WARPS_K;
  static constexpr int N = 16 * TILES_N * WARPS_N, M = M_, K = DEPTH * WARPS_K;
};

// The part of the output that a block owns.
template <class Tile>
struct Part {
  int first_row, rows, first_output, outputs;

  __device__ Part(int m, int n) {
    unsigned down = (m - 1) / Tile::M + 1;
    first_row = blockIdx.x % down * Tile::M, rows = min(m - first_row, Tile::M);
    first_output = blockIdx.x / down * Tile::N, outputs = min(n - first_output, Tile::N);
  }
};

// Offsets in a stage. It holds a swizzled tile of weights, their scales and zero points, and then
// only as many rows of x as there are. A copy moves no less than a word, so a small scale or zero
// point comes inside the aligned word that holds it.
template <class Codes, class Tile>
struct Stage {
  using Weights = SharedTile<unsigned char, Tile::N, Tile::K * Codes::BITS / 8>;
  static constexpr int SPANS = Tile::K / Codes::SPAN;
  static constexpr int SCALE_PITCH = 4 * (SPANS + 1), SCALE_BYTES = Tile::N * SCALE_PITCH;
  static constexpr int X_START = sizeof(Weights) + (1 + Codes::ZERO_POINTS) * SCALE_BYTES;
  static constexpr int X_PITCH = 2 * Tile::K + 256 / Codes::BITS;  // padded by four lanes' share

  static __device__ unsigned bytes(unsigned rows) { return (x(rows, 0) + 127) / 128 * 128; }
  static __device__ unsigned weights(unsigned output, unsigned pack) {
    return 16 * (output * Weights::PACKS + (pack ^ Weights::swizzle(output)));
  }
  // Its zero point lies SCALE_BYTES further on.
  static __device__ unsigned scale(unsigned output, unsigned span) {
    return sizeof(Weights) + output * SCALE_PITCH + 4 * span;
  }
  static __device__ unsigned x(unsigned row, unsigned k) { return X_START + row * X_PITCH + 2 * k; }
};

// Keep a value in its register. The compiler would work it out again in every turn of the loop.
__device__ inline void pin(unsigned& value) { asm volatile("" : "+r"(value)); }
template <class T>
__device__ inline void pin(const T*& pointer) {
  asm volatile("" : "+l"(pointer));
}

// Safe even while the previous kernel still writes there, since all writes go through the L2.
__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// A thread's share of the copies. Past the last output and the end of k it writes zeros.
template <class T, class Codes, class Tile>
class Copier {
  using Layout = Stage<Codes, Tile>;
  static constexpr int BITS = Codes::BITS, PACKS = Layout::Weights::PACKS, X_PACKS = Tile::K / 8;
  static constexpr int DOWN = Tile::THREADS / PACKS, X_DOWN = Tile::THREADS / X_PACKS;
  static constexpr int SWIZZLES = DOWN % 8 ? 2 : 1;  // among a thread's rows of weights

 public:
  __device__ Copier(const Problem<T>& problem, const Part<Tile>& part)
      : problem(problem), part(part), row_bytes(problem.k / 8 * BITS) {
    unsigned output = threadIdx.x / PACKS, pack = threadIdx.x % PACKS;
    weights = problem.weights + size_t(part.first_output + output) * row_bytes + 16 * pack;
#pragma unroll
    for (int i = 0; i < SWIZZLES; ++i) {
      pin(weights_to[i] = Layout::weights(output + i * DOWN, pack));
    }
    unsigned row = threadIdx.x / X_PACKS, column = threadIdx.x % X_PACKS * 8;
    x = problem.x + size_t(part.first_row + row) * problem.k + column;
    pin(x_to = Layout::x(row, column));
  }

  // Fetch the first stage's weights, a line at a time, and all the block's scales into the L2
  // cache. Any more would hold up the copies, which queue behind these requests.
  __device__ void prefetch() const {
    constexpr int LINES = PACKS / 8;
    unsigned byte = threadIdx.x % LINES * 128;
#pragma unroll
    for (int top = 0; top < Tile::N; top += Tile::THREADS / LINES) {
      unsigned output = top + threadIdx.x / LINES;
      if (output < part.outputs && byte < row_bytes) {
        prefetch_to_l2(problem.weights + size_t(part.first_output + output) * row_bytes + byte);
      }
    }
    unsigned first = problem.group(part.first_output, 0), count = part.outputs * problem.groups;
#pragma unroll 1
    for (unsigned i = 8 * threadIdx.x; i < count; i += 8 * Tile::THREADS) {
      prefetch_to_l2(problem.scales + (first + i) * sizeof(typename Codes::Scale));
      if (Codes::ZERO_POINTS) prefetch_to_l2(problem.zero_points + (first + i));
    }
  }

  // Start the copies of the next stage, which begins at `k`, to a shared address, and close their
  // group.
  __device__ void fill(unsigned stage, unsigned k) {
    if (k < problem.k) {
      copy_weights(stage, k);
      copy_x(stage, k);
      copy_groups<sizeof(typename Codes::Scale)>(stage, problem.scales, k);
      if (Codes::ZERO_POINTS) copy_groups<1>(stage + Layout::SCALE_BYTES, problem.zero_points, k);
      pin(weights += 16 * PACKS), pin(x += Tile::K);
    }
    commit_copies();
  }

 private:
  __device__ void copy_weights(unsigned stage, unsigned k) const {
    bool inside = k / 8 * BITS + threadIdx.x % PACKS * 16 < row_bytes;
#pragma unroll
    for (int i = 0; i < Tile::N / DOWN; ++i) {
      unsigned to = weights_to[i % SWIZZLES] + (i - i % SWIZZLES) * DOWN * PACKS * 16;
      bool exists = threadIdx.x / PACKS + i * DOWN < part.outputs;
      copy_async(stage + to, weights + i * DOWN * row_bytes, exists && inside);
    }
  }

  __device__ void copy_x(unsigned stage, unsigned k) const {
    bool inside = k + threadIdx.x % X_PACKS * 8 < problem.k;
#pragma unroll
    for (int row = 0; row < Tile::M; row += X_DOWN) {
      const T* from = x + row * problem.k;
      unsigned to = stage + x_to + row * Layout::X_PITCH;
      if (row + threadIdx.x / X_PACKS < part.rows) copy_async(to, from, inside);
    }
  }

  // Scales or zero points, of SIZE bytes each.
  template <int SIZE>
  __device__ void copy_groups(unsigned stage, const unsigned char* from, unsigned k) const {
    constexpr int ROWS = Tile::THREADS / Layout::SPANS;
    unsigned span = threadIdx.x % Layout::SPANS, end = max(problem.n * problem.groups, 1u) * SIZE;
    k += span * Codes::SPAN;
#pragma unroll
    for (int top = 0; top < Tile::N; top += ROWS) {
      unsigned output = top + threadIdx.x / Layout::SPANS;
      unsigned word = problem.group(part.first_output + output, k) * SIZE / 4 * 4;
      unsigned bytes = SIZE == 4 ? 4 : min(end - word, 4u),
               to = stage + Layout::scale(output, span);
      if (output >= part.outputs || k >= problem.k) bytes = 0;
      if (top + ROWS <= Tile::N || output < Tile::N) copy_word_async(to, from + word, bytes);
    }
  }

  const Problem<T>& problem;
  const Part<Tile>& part;
  const unsigned char* weights;
  const T* x;
  unsigned row_bytes, weights_to[SWIZZLES], x_to;
};

}  // namespace w4a16
