// W4A16, final: int4 or int8 weights as `hpclab.quantize` left them, times up to 64 rows of x.
//
// Nothing is repacked. The weights pass through shared memory, where `ldmatrix` deals their words
// out to the lanes. A word holds neighbours along k, which is not what `mma.sync` expects, but the
// order of a sum's terms is free: the lane takes the same neighbours of x. The Tensor Cores see
// exact integers, and a group's scale multiplies their float32 sum.
//
// Block: WARPS_N x WARPS_K warps share a tile of the output and a ring of stages. Each takes 128
// values of k from a stage. Grid: a block for each tile, with those that share weights together.
#include <hpclab/dependent_launch.cuh>
#include <hpclab/fragments.cuh>
#include <hpclab/mma_instruction.cuh>

#include "stages.cuh"
#include "unpack.cuh"

namespace w4a16 {

// A warp's sums. The weights are the instruction's A, so that one row of x wastes the least.
template <class T, class Codes, class Tile>
class Sums {
  using Layout = Stage<Codes, Tile>;
  using Scale = typename Codes::Scale;
  static constexpr int TILES_N = Tile::TILES_N, TILES_M = Tile::TILES_M, SPAN = Codes::SPAN;
  static constexpr int VALUES = 32 / Codes::BITS;  // in a word
  static constexpr int RUN = 4 * VALUES;  // in a pack, of which four lanes take a word each

 public:
  // The warp starts at `output` and `k` of a stage. Rows of x past the last repeat it.
  __device__ Sums(unsigned output, unsigned k, unsigned rows) {
    unsigned lane = threadIdx.x % WARP;
#pragma unroll
    for (int i = 0; i < DEPTH / RUN / 2; ++i) {
      pin(weights[i] = Layout::weights(output + lane % 16, k / RUN + 2 * i + lane / 16));
    }
#pragma unroll
    for (int j = 0; j < TILES_M; ++j) {
      pin(x[j] = Layout::x(min(8 * j + lane / 4, rows - 1), k + lane % 4 * VALUES));
    }
    pin(scales = Layout::scale(output + lane / 4, k / SPAN));
  }

  // Add one of the warp's spans of a stage. `group` is where the scale of the lane's first output
  // came from. Its others are multiples of 8 further, so they lie alike within their words.
  __device__ void add(const unsigned char* stage, int span, unsigned group) {
    const unsigned char* own = stage + scales + 4 * span;
    int zero_points[2 * TILES_N];
#pragma unroll
    for (int i = 0; i < 2 * TILES_N; ++i) {
      const unsigned char* word = own + Layout::SCALE_BYTES + 8 * i * Layout::SCALE_PITCH;
      zero_points[i] = Codes::ZERO_POINTS ? int((signed char)word[group % 4]) : 8 * (VALUES == 8);
    }
    float unscaled[TILES_N][TILES_M][4] = {};
#pragma unroll
    for (int run = 0; run < SPAN / RUN; ++run) {
      multiply_run(unscaled, stage, span * SPAN / RUN + run, zero_points);
    }
#pragma unroll
    for (int i = 0; i < 2 * TILES_N; ++i) {
      auto word = reinterpret_cast<const Scale*>(own + 8 * i * Layout::SCALE_PITCH);
      float scale = word[group % (4 / sizeof(Scale))];
#pragma unroll
      for (int each = 0; each < 2 * TILES_M; ++each) {
        int j = each / 2, e = i % 2 * 2 + each % 2;
        items[i / 2][j][e] += scale * unscaled[i / 2][j][e];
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

 private:
  __device__ void multiply_run(float (&sums)[TILES_N][TILES_M][4], const unsigned char* stage,
                               int run, const int (&zero_points)[2 * TILES_N]) {
#pragma unroll
    for (int i = 0; i < TILES_N && run % 2 == 0; ++i) {
      unsigned from = shared_address(stage) + weights[run / 2] + Layout::weights(16 * i, 0);
      load_matrices<false>(words[i], from);
    }
    Pack<unsigned, VALUES / 2> b[TILES_M];
#pragma unroll
    for (int j = 0; j < TILES_M; ++j) {
      b[j] = b[j].load(reinterpret_cast<const unsigned*>(stage + x[j] + 2 * RUN * run));
    }
#pragma unroll
    for (int pair = 0; pair < VALUES / 2; pair += 2) {
#pragma unroll
      for (int i = 0; i < TILES_N; ++i) {
        unsigned a[4];
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          Unpacker<T, Codes::BITS> unpacker(zero_points[2 * i + e % 2]);
          a[e] = unpacker.pair(words[i][run % 2 * 2 + e % 2], pair + e / 2);
        }
#pragma unroll
        for (int j = 0; j < TILES_M; ++j) {
          Mma<T>::run(sums[i][j], a, b[j].items[pair], b[j].items[pair + 1]);
        }
      }
    }
  }

  float items[TILES_N][TILES_M][4] = {};
  unsigned words[TILES_N][4];                             // of two outputs, in two runs
  unsigned weights[DEPTH / RUN / 2], x[TILES_M], scales;  // where this lane reads within a stage
};

// Shared memory: the ring, or the warps' sums if they take more.
template <class T, class Codes, class Tile>
__global__ void __launch_bounds__(Tile::THREADS, Tile::BLOCKS) multiply(Problem<T> problem) {
  extern __shared__ __align__(128) unsigned char ring[];
  unsigned warp = threadIdx.x / WARP, warp_k = warp / Tile::WARPS_N;
  unsigned output = warp % Tile::WARPS_N * 16 * Tile::TILES_N;
  Part<Tile> part(problem.m, problem.n);
  Copier<T, Codes, Tile> copier(problem, part);
  copier.prefetch();

  Sums<T, Codes, Tile> sums(output, warp_k * DEPTH, part.rows);
  unsigned own = part.first_output + output + threadIdx.x % WARP / 4;
  unsigned bytes = Stage<Codes, Tile>::bytes(part.rows);
  pin(bytes);
  wait_for_previous_kernel();
#pragma unroll
  for (int i = 0; i < Tile::STAGES - 1; ++i) {
    copier.fill(shared_address(ring) + i * bytes, i * Tile::K);
  }

  unsigned last = (Tile::STAGES - 1) * bytes, stage = 0, emptied = last;
#pragma unroll 1
  for (unsigned k = 0; k < problem.k; k += Tile::K) {
    // The next kernel's prefetches keep the memory busy while this one ends.
    if (k + problem.lead * Tile::K >= problem.k) let_next_kernel_start();
    wait_for_copies<Tile::STAGES - 2>();
    __syncthreads();
    copier.fill(shared_address(ring) + emptied, k + (Tile::STAGES - 1) * Tile::K);
#pragma unroll
    for (int span = 0; span < DEPTH / Codes::SPAN; ++span) {
      sums.add(ring + stage, span, problem.group(own, k + warp_k * DEPTH + span * Codes::SPAN));
    }
    emptied = stage, stage = stage == last ? 0 : stage + bytes;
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
