// W8A8, step 1: four products an instruction, on the CUDA cores.
//
// A word holds four int8s, and dp4a adds the dot product of two words to a 32-bit sum. So this is
// lesson 03's register-tiled GEMM with words in the place of floats, and a quarter of the steps.
// A word's four must be neighbours along k, in both operands. A linear layer has them so.
//
// Block: 256 threads, each with 8x8 sums. Grid: a block for each 128x128 tile.
// a is [m, k], b is [n, k] and sums is [m, n], each stored row by row. `words` is k / 4.
#include "rescale.cuh"

using namespace hpclab;

constexpr int TILE = 128, DEPTH = 8, THREADS = 256;  // DEPTH counts words

// Each thread moves four words of a row into a tile that is [word][row].
__device__ void copy(int (&tile)[DEPTH][TILE + 4], const int* from, int stride) {
  int row = threadIdx.x / 2, word = threadIdx.x % 2 * 4;
  auto four = Pack<int, 4>::load(&from[row * stride + word]);
#pragma unroll
  for (int i = 0; i < 4; ++i) tile[word + i][row] = four.items[i];
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    gemm(const int* a, const int* b, int* sums, int n, int words) {
  __shared__ alignas(16) int a_tile[DEPTH][TILE + 4], b_tile[DEPTH][TILE + 4];
  a += blockIdx.y * TILE * words;
  b += blockIdx.x * TILE * words;
  sums += blockIdx.y * TILE * n + blockIdx.x * TILE;
  int row = threadIdx.x / 16 * 4, column = threadIdx.x % 16 * 4;  // and the same 64 further on

  Pack<int, 4> mine[8][2] = {};
  for (int first = 0; first < words; first += DEPTH) {
    copy(a_tile, a + first, words);
    copy(b_tile, b + first, words);
    __syncthreads();
#pragma unroll
    for (int word = 0; word < DEPTH; ++word) {
      Pack<int, 4> rows[2], columns[2];
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        rows[side] = Pack<int, 4>::load(&a_tile[word][row + 64 * side]);
        columns[side] = Pack<int, 4>::load(&b_tile[word][column + 64 * side]);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          int& sum = mine[i][j / 4].items[j % 4];
          sum = __dp4a(rows[i / 4].items[i % 4], columns[j / 4].items[j % 4], sum);
        }
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < 8; ++i) {
    int* line = &sums[(row + i / 4 * 64 + i % 4) * n + column];
    mine[i][0].store(line);
    mine[i][1].store(line + 64);
  }
}
