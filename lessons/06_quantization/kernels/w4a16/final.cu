// W4A16, final: int4 or int8 weights as `hpclab.quantize` left them, times up to 64 rows of x.
//
// Nothing is repacked. The weights pass through shared memory, where `ldmatrix` deals their words
// out to the lanes. A word holds neighbours along k, which is not what `mma.sync` expects, but the
// order of a sum's terms is free: the lane takes the same neighbours of x. The Tensor Cores see
// exact integers, and a group's scale multiplies their float32 sum.
//
// Block: WARPS_N x WARPS_K warps share a tile of the output and a ring of stages. Each takes 128
// values of k from a stage. Grid: a block for each tile, with those that share weights together.
#include <hpclab/async_copy.cuh>
#include <hpclab/dependent_launch.cuh>
#include <hpclab/fragments.cuh>
#include <hpclab/mma_instruction.cuh>
#include <hpclab/reduce.cuh>

#include "unpack.cuh"

namespace w4a16 {

constexpr int DEPTH = 128;

// The rows of x and of the weights start on multiples of 16 bytes, and are made of whole packs.
template <class T, class Scale>
struct Problem {
  const T* x;                      // [m, k]
  const unsigned char* weights;    // [n, k * BITS / 8]
  const Scale* scales;             // [n, groups]
  const signed char* zero_points;  // [n, groups]
  const T* bias;                   // [n], or null
  T* y;                            // [m, n]
  int m, n, k;
  unsigned per_group;  // 2^32 / the group's size, rounded up, or 0 if a row is one group
  int scale_stride;    // 0 gives all rows the same scale
  int early, hop, eager;
};

// A warp multiplies TILES_N tiles of 16 outputs by TILES_M tiles of 8 rows of x.
template <int WARPS_N_, int WARPS_K_, int TILES_N_, int TILES_M_, int STAGES_, int BLOCKS_ = 1>
struct Tiling {
  static constexpr int WARPS_N = WARPS_N_, WARPS_K = WARPS_K_, STAGES = STAGES_, BLOCKS = BLOCKS_;
  static constexpr int TILES_N = TILES_N_, TILES_M = TILES_M_;
  static constexpr int THREADS = WARP * WARPS_N * WARPS_K;
  static constexpr int N = 16 * TILES_N * WARPS_N, M = 8 * TILES_M, K = DEPTH * WARPS_K;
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

// Safe even while the previous kernel still writes there, since all writes go through the L2.
__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Keep a value in its register. The compiler would work it out again in every turn of the loop.
__device__ inline void pin(unsigned& value) { asm volatile("" : "+r"(value)); }
template <class T>
__device__ inline void pin(const T*& pointer) {
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
}

// A stage is a swizzled tile of weights, and then only as many rows of x as there are.
template <int BITS, class Tile>
struct Stage {
  using Weights = SharedTile<unsigned char, Tile::N, Tile::K * BITS / 8>;
  static constexpr int X_PITCH = 2 * Tile::K + 256 / BITS;  // padded by what four lanes read

  static __device__ unsigned bytes(unsigned rows) {
    return sizeof(Weights) + (rows * X_PITCH + 127) / 128 * 128;
  }
  static __device__ unsigned weights(unsigned row, unsigned pack) {
    return 16 * (row * Weights::PACKS + (pack ^ Weights::swizzle(row)));
  }
  static __device__ unsigned x(unsigned row, unsigned column) {
    return sizeof(Weights) + row * X_PITCH + 2 * column;
  }
};

// A thread's share of the copies, stage after stage. Past the end of k it writes zeros.
template <class T, int BITS, class Tile>
struct Copier {
  using Layout = Stage<BITS, Tile>;
  static constexpr int PACKS = Layout::Weights::PACKS, DOWN = Tile::THREADS / PACKS;
  static constexpr int X_PACKS = Tile::K / 8, X_DOWN = Tile::THREADS / X_PACKS;
  static constexpr int SWIZZLES = DOWN % 8 ? 2 : 1;  // among a thread's rows

  const unsigned char* weights;
  const T* x;
  unsigned weights_to[SWIZZLES], x_to, k;
  int outputs, rows, weights_left, x_left;  // from this thread's first pack on

  template <class Scale>
  __device__ Copier(const Problem<T, Scale>& problem, const Part<Tile>& part) : k(problem.k) {
    unsigned output = threadIdx.x / PACKS, pack = threadIdx.x % PACKS;
    weights = problem.weights + size_t(part.first_output + output) * (k / 8 * BITS) + 16 * pack;
    outputs = part.outputs - output, weights_left = k - pack * 128 / BITS;
#pragma unroll
    for (int i = 0; i < SWIZZLES; ++i)
      pin(weights_to[i] = Layout::weights(output + i * DOWN, pack));
    unsigned row = threadIdx.x / X_PACKS, column = threadIdx.x % X_PACKS * 8;
    x = problem.x + size_t(part.first_row + row) * k + column;
    rows = part.rows - row, x_left = k - column;
    pin(x_to = Layout::x(row, column));
  }

  // Start the next stage's copies to the shared address `stage`.
  __device__ void fill(unsigned stage) {
#pragma unroll
    for (int i = 0; i < Tile::N / DOWN; ++i) {
      copy_async(stage + weights_to[i % SWIZZLES] + i / SWIZZLES * SWIZZLES * DOWN * PACKS * 16,
                 weights + size_t(i * DOWN / 2) * (k / 4 * BITS),
                 i * DOWN < outputs && weights_left > 0);
    }
#pragma unroll
    for (int i = 0; i < (Tile::M - 1) / X_DOWN + 1; ++i) {
      if (i * X_DOWN >= rows) break;
      copy_async(stage + x_to + i * X_DOWN * Layout::X_PITCH, x + size_t(i * X_DOWN) * k,
                 x_left > 0);
    }
    pin(weights += 16 * PACKS), pin(x += Tile::K);
    weights_left -= Tile::K, x_left -= Tile::K;
  }
};

// A lane's scales and zero points for one stage: those of two outputs a tile, for each SPAN of k.
template <class Scale, int BITS, int TILES, int SPAN, bool ZERO_POINTS>
struct Groups {
  Scale scales[DEPTH / SPAN][2 * TILES];
  int zero_points[DEPTH / SPAN][2 * TILES];

  // `rows` holds where each output's groups start. Past the end of k, the last group repeats.
  template <class T>
  __device__ Groups(const Problem<T, Scale>& problem, const unsigned (&rows)[2 * TILES],
                    unsigned k) {
#pragma unroll
    for (int span = 0; span < DEPTH / SPAN; ++span) {
      unsigned group = __umulhi(min(k + span * SPAN, problem.k - 1u), problem.per_group);
#pragma unroll
      for (int i = 0; i < 2 * TILES; ++i) {
        scales[span][i] = problem.scales[rows[i] + group];
        if (ZERO_POINTS) zero_points[span][i] = problem.zero_points[rows[i] + group];
      }
    }
  }

  __device__ int zero_point(int span, int i) const {
    return ZERO_POINTS ? zero_points[span][i] : BITS == 4 ? 8 : 0;
  }
};

// A warp's sums. The weights are the instruction's A, so that one row of x wastes the least.
template <class T, int BITS, int SPAN, class Tile>
struct Sums {
  using Layout = Stage<BITS, Tile>;
  static constexpr int TILES_N = Tile::TILES_N, TILES_M = Tile::TILES_M;
  static constexpr int VALUES = 32 / BITS;  // in a word
  static constexpr int RUN = 4 * VALUES;    // of k: a pack, of which four lanes take a word each
  static constexpr int RUNS = DEPTH / RUN;

  float items[TILES_N][TILES_M][4] = {};
  unsigned weights[RUNS / 2], x[TILES_M];  // where this lane reads within a stage

  // The warp starts at `output` and `k` of a stage. Rows of x past the last repeat it.
  __device__ Sums(unsigned output, unsigned k, unsigned rows) {
    unsigned lane = threadIdx.x % WARP;
#pragma unroll
    for (int i = 0; i < RUNS / 2; ++i) {
      pin(weights[i] = Layout::weights(output + lane % 16, k / RUN + 2 * i + lane / 16));
    }
#pragma unroll
    for (int j = 0; j < TILES_M; ++j) {
      pin(x[j] = Layout::x(min(8 * j + lane / 4, rows - 1), k + lane % 4 * VALUES));
    }
  }

  template <class Scales>
  __device__ void add(const unsigned char* stage, const Scales& groups) {
    unsigned words[TILES_N][4];  // of two outputs, in two runs
#pragma unroll
    for (int span = 0; span < DEPTH / SPAN; ++span) {
      float unscaled[TILES_N][TILES_M][4] = {};
#pragma unroll
      for (int run = span * SPAN / RUN; run < (span + 1) * SPAN / RUN; ++run) {
#pragma unroll
        for (int i = 0; i < TILES_N && run % 2 == 0; ++i) {
          load_matrices<false>(
              words[i], shared_address(stage) + weights[run / 2] + Layout::weights(16 * i, 0));
        }
        Pack<unsigned, VALUES / 2> b[TILES_M];
#pragma unroll
        for (int j = 0; j < TILES_M; ++j) {
          b[j] = b[j].load(reinterpret_cast<const unsigned*>(stage + x[j] + 2 * RUN * run));
#ifdef PERMUTE_X
          auto c = b[j];
          for (int i = 0; i < 4; ++i)
            b[j].items[i] =
                __byte_perm(c.items[i / 2], c.items[2 + i / 2], i % 2 ? 0x7632 : 0x5410);
#endif
        }
#pragma unroll
        for (int pair = 0; pair < VALUES / 2; pair += 2) {
#pragma unroll
          for (int i = 0; i < TILES_N; ++i) {
            unsigned a[4];
#pragma unroll
            for (int e = 0; e < 4; ++e) {
              Unpacker<T, BITS> unpacker(groups.zero_point(span, 2 * i + e % 2));
              a[e] = unpacker.pair(words[i][run % 2 * 2 + e % 2], pair + e / 2);
            }
#pragma unroll
            for (int j = 0; j < TILES_M; ++j) {
              Mma<T>::run(unscaled[i][j], a, b[j].items[pair], b[j].items[pair + 1]);
            }
          }
        }
      }
#pragma unroll
      for (int each = 0; each < TILES_N * TILES_M * 4; ++each) {
        int i = each / 4 / TILES_M, j = each / 4 % TILES_M, e = each % 4;
        items[i][j][e] += float(groups.scales[span][2 * i + e / 2]) * unscaled[i][j][e];
      }
    }
  }

  // Write the products of x's first `rows` rows, PITCH floats apart.
  template <int PITCH>
  __device__ void store(float* to, int rows) const {
    int lane = threadIdx.x % WARP;
#pragma unroll
    for (int each = 0; each < TILES_N * TILES_M * 4; ++each) {
      int i = each / 4 / TILES_M, j = each / 4 % TILES_M, e = each % 4;
      int row = 8 * j + lane % 4 * 2 + e % 2, output = 16 * i + e / 2 * 8 + lane / 4;
      if (row < rows) to[row * PITCH + output] = items[i][j][e];
    }
  }
};

// Fetch the block's scales and the start of each of its rows of weights into the L2 cache.
template <int BITS, class T, class Scale, class Tile>
__device__ void prefetch(const Problem<T, Scale>& problem, const Part<Tile>& part) {
  unsigned row_bytes = problem.k / 8 * BITS, end = min(problem.early, row_bytes);
  const unsigned char* weights = problem.weights + size_t(part.first_output) * row_bytes;
  unsigned first = part.first_output * problem.scale_stride;
#pragma unroll 1
  for (int i = 8 * threadIdx.x; i < part.outputs * problem.scale_stride; i += 8 * Tile::THREADS) {
    prefetch_to_l2(problem.scales + first + i);
    if (problem.zero_points) prefetch_to_l2(problem.zero_points + first + i);
  }
#pragma unroll 1
  for (unsigned byte = threadIdx.x % 8 * problem.hop; byte < end; byte += 8 * problem.hop) {
#pragma unroll 1
    for (unsigned row = threadIdx.x / 8; row < part.outputs; row += Tile::THREADS / 8) {
      prefetch_to_l2(weights + (row * row_bytes + byte));
    }
  }
}

// Every SPAN values of k lie in one group. Shared memory: the ring, or the warps' sums if they take
// more.
template <class T, class Scale, int BITS, int SPAN, bool ZERO_POINTS, class Tile>
__global__ void __launch_bounds__(Tile::THREADS, Tile::BLOCKS) multiply(Problem<T, Scale> problem) {
  extern __shared__ __align__(128) unsigned char ring[];
  unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warp_k = warp / Tile::WARPS_N;
  unsigned output = warp % Tile::WARPS_N * 16 * Tile::TILES_N;
  Part<Tile> part(problem.m, problem.n);
  if (problem.eager == 1) let_next_kernel_start();
  if (problem.early) prefetch<BITS>(problem, part);

  Copier<T, BITS, Tile> copier(problem, part);
  Sums<T, BITS, SPAN, Tile> sums(output, warp_k * DEPTH, part.rows);
  unsigned scale_rows[2 * Tile::TILES_N];  // outputs past the last repeat it, and are never stored
#pragma unroll
  for (int i = 0; i < 2 * Tile::TILES_N; ++i) {
    unsigned own = min(output + 8 * i + lane / 4, part.outputs - 1u);
    pin(scale_rows[i] = (part.first_output + own) * problem.scale_stride);
  }
  unsigned stage_bytes = Stage<BITS, Tile>::bytes(part.rows);
  pin(stage_bytes);
  auto fill = [&](unsigned stage, unsigned k) {
    if (k < problem.k) copier.fill(shared_address(ring) + stage);
    commit_copies();
  };
  wait_for_previous_kernel();
  if (problem.eager == 2) let_next_kernel_start();

  using Scales = Groups<Scale, BITS, Tile::TILES_N, SPAN, ZERO_POINTS>;
  Scales groups(problem, scale_rows, warp_k * DEPTH);
#pragma unroll
  for (int i = 0; i < Tile::STAGES - 1; ++i) fill(i * stage_bytes, i * Tile::K);

  unsigned last = (Tile::STAGES - 1) * stage_bytes, stage = 0, emptied = last;
#pragma unroll 1
  for (unsigned k = 0; k < problem.k; k += Tile::K) {
    wait_for_copies<Tile::STAGES - 2>();
    __syncthreads();
    if (problem.eager == 3 && k + Tile::STAGES * Tile::K >= problem.k) let_next_kernel_start();
    Scales next(problem, scale_rows, k + Tile::K + warp_k * DEPTH);
    fill(emptied, k + (Tile::STAGES - 1) * Tile::K);
    sums.add(ring + stage, groups);
    groups = next;
    emptied = stage, stage = stage == last ? 0 : stage + stage_bytes;
  }
  let_next_kernel_start();

  // Split-K within the block: the warps' float32 sums are added in the order of k.
  constexpr int PITCH = Tile::N + 4;
  float* partials = reinterpret_cast<float*>(ring);
  __syncthreads();
  sums.template store<PITCH>(partials + warp_k * part.rows * PITCH + output, part.rows);
  __syncthreads();
  for (int i = threadIdx.x; i < part.rows * Tile::N; i += Tile::THREADS) {
    int row = i / Tile::N, column = i % Tile::N;
    if (column >= part.outputs) continue;
    float sum = problem.bias ? float(problem.bias[part.first_output + column]) : 0.0f;
#pragma unroll
    for (int split = 0; split < Tile::WARPS_K; ++split) {
      sum += partials[(split * part.rows + row) * PITCH + column];
    }
    problem.y[size_t(part.first_row + row) * problem.n + part.first_output + column] = T(sum);
  }
}

}  // namespace w4a16
