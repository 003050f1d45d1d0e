// Rotary position embedding, forward and backward, in one pass.
//
// An output needs two inputs, so a thread holds two packs of a head: one from each half. The tables
// are the same for every head, so it takes the same packs of two heads and loads them only once.
//
// Block: 256 threads. Grid: enough threads for the output, numbered in the order of its memory.
#include <hpclab/layout.cuh>
#include <hpclab/pack.cuh>

#include "rotation.cuh"

namespace rope {

using namespace hpclab;

constexpr int MOST_HEADS = 2;  // of a thread

// The threads lie in three dimensions (sequences, tokens and sets of heads, in some order), and
// then side by side along a head.
template <class T>
struct Operand {
  T* data;
  Strides<3> outer;
  long long head_stride, column_stride;

  // The columns are contiguous if a pack has more than one.
  template <int N>
  __device__ T* at(const Position<4>& thread, int head, int column) const {
    long long first = outer.offset({thread.at[0], thread.at[1], thread.at[2]});
    return data + first + head * head_stride + column * (N > 1 ? 1 : column_stride);
  }
};

struct Problem {
  Shape<4> shape;
  long long threads;
  int heads;       // of a thread
  int size;        // of a head
  int rotated;     // how many of its columns turn. The others are copied
  int transposed;  // the backward pass multiplies by the rotation's transpose
};

// N neighbours as floats. A float32 table takes two loads to cover a pack of 16-bit elements.
template <int N, class T>
__device__ inline void load_floats(const T* from, float* to) {
  constexpr int WIDTH = N * sizeof(T) > 16 ? N / 2 : N;
#pragma unroll
  for (int first = 0; first < N; first += WIDTH) {
    auto pack = Pack<T, WIDTH>::load(from + first);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) to[first + i] = pack[i];
  }
}

// A pair is two neighbours if INTERLEAVED, and otherwise a column of each half.
template <class T, class Table, int N, bool INTERLEAVED>
__global__ void __launch_bounds__(256)
    rotate_heads(Operand<const T> input, Operand<const Table> cos, Operand<const Table> sin,
                 Operand<T> out, Problem problem) {
  long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= problem.threads) return;
  Position<4> position = problem.shape.position(thread);
  int first = position.at[3] * N, half = problem.rotated / 2;
  bool turns = first < half;
  int columns[2] = {first, first + half};
  if (INTERLEAVED && N == 1) columns[0] = 2 * first, columns[1] = 2 * first + 1;
  if (!turns) columns[0] = half + first, columns[1] = problem.size / 2 + first;

  Pack<T, N> packs[MOST_HEADS][2];
#pragma unroll
  for (int i = 0; i < 2 * MOST_HEADS; ++i) {
    int head = min(i / 2, problem.heads - 1);
    packs[i / 2][i % 2] = Pack<T, N>::load(input.template at<N>(position, head, columns[i % 2]));
  }

  if (turns) {
    float c[2][N], s[2][N];
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      load_floats<N>(cos.template at<N>(position, 0, columns[which]), c[which]);
      load_floats<N>(sin.template at<N>(position, 0, columns[which]), s[which]);
    }
#pragma unroll
    for (auto& head : packs) {
      float values[2][N];
#pragma unroll
      for (int pair = 0; pair < N; ++pair) {
        // The pack and the item of each of its two columns.
        constexpr bool WITHIN = INTERLEAVED && N > 1;
        int p = WITHIN ? 2 * pair / N : 0, q = WITHIN ? p : 1;
        int i = WITHIN ? 2 * pair % N : pair, j = WITHIN ? i + 1 : i;
        float2 sines = problem.transposed ? float2{-s[q][j], -s[p][i]} : float2{s[p][i], s[q][j]};
        float2 turned = rotate({head[p][i], head[q][j]}, {c[p][i], c[q][j]}, sines);
        values[p][i] = turned.x, values[q][j] = turned.y;
      }
      head[0] = Pack<T, N>::round(values[0]), head[1] = Pack<T, N>::round(values[1]);
    }
  }

#pragma unroll
  for (int i = 0; i < 2 * MOST_HEADS; ++i) {
    T* to = out.template at<N>(position, i / 2, columns[i % 2]);
    if (i / 2 < problem.heads) packs[i / 2][i % 2].store(to);
  }
}

}  // namespace rope
