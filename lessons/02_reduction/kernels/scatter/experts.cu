// Tokens on their way to a layer's experts, and back.
//
// Each token chooses k experts. Sorted by expert, the choices make the groups of a grouped product,
// and `places[token][j]` is the row that choice j gets. No two choices share a row, so neither
// direction needs an atomic: `spread` writes each row once, and `combine` reads a token's k rows.
// Each is the other's gradient.
#include <hpclab/layout.cuh>
#include <hpclab/pack.cuh>
#include <hpclab/reduce.cuh>

using namespace hpclab;

constexpr int THREADS = 256;

// A matrix that is read in packs of N. With N = 1 its rows may have any step.
template <class T, int N>
struct Matrix {
  const T* data;
  long long stride, step;

  __device__ Pack<T, N> load(long long row, long long pack) const {
    return Pack<T, N>::load(data + row * stride + pack * N * step);
  }
};

struct Choices {
  const long long* places;
  const float* weights;  // null: all are 1
  long long count;
  Divisor k, packs;  // the choices of a token, and the packs of a row

  __device__ long long place(long long choice) const {
    assert(places[choice] >= 0 && places[choice] < count && "`places` has a row out of range");
    return places[choice];
  }
  __device__ float weight(long long choice) const { return weights ? weights[choice] : 1.0f; }
};

// The sort tells where each row came from. Block: a thread a row.
__global__ void invert(const long long* origins, long long* places, long long count) {
  long long row = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (row < count) places[origins[row]] = row;
}

// out[place] = weight * tokens[token]. With `dots`, it also finds each weight's gradient, the dot
// product of that token and rows[place]. Block: a warp a choice.
template <class T, int N, bool DOTS>
__global__ void __launch_bounds__(THREADS)
    spread(Choices choices, Matrix<T, N> tokens, T* __restrict__ out, Matrix<T, N> rows,
           float* dots) {
  constexpr int LOADS = 4;
  long long choice = ((long long)blockIdx.x * THREADS + threadIdx.x) / WARP;
  if (choice >= choices.count) return;
  long long token = choices.k.divide(choice), place = choices.place(choice);
  long long packs = choices.packs.value;
  float weight = choices.weight(choice), dot = 0.0f;
  for (long long first = threadIdx.x % WARP; first < packs; first += LOADS * WARP) {
    Pack<T, N> x[LOADS], y[LOADS];
#pragma unroll
    for (int load = 0; load < LOADS; ++load) {
      long long pack = min(first + load * WARP, packs - 1);
      x[load] = tokens.load(token, pack);
      if constexpr (DOTS) y[load] = rows.load(place, pack);
    }
#pragma unroll
    for (int load = 0; load < LOADS; ++load) {
      long long pack = first + load * WARP;
      if (pack >= packs) break;
      float values[N];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values[i] = weight * x[load][i];
        if constexpr (DOTS) dot = fmaf(x[load][i], y[load][i], dot);
      }
      Pack<T, N>::round(values).store(out + (place * packs + pack) * N);
    }
  }
  if constexpr (DOTS) {
    dot = warp_reduce(dot, Add());
    if (threadIdx.x % WARP == 0) dots[choice] = dot;
  }
}

// out[token] = the sum of weight * rows[place] over its choices. Block: a thread a pack of `out`.
template <class T, int N>
__global__ void __launch_bounds__(THREADS)
    combine(Choices choices, Matrix<T, N> rows, T* out, long long count) {
  long long at = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (at >= count) return;
  long long token = choices.packs.divide(at), pack = at - token * choices.packs.value;
  float sums[N] = {};
#pragma unroll 2
  for (long long j = 0, choice = token * choices.k.value; j < choices.k.value; ++j, ++choice) {
    Pack<T, N> x = rows.load(choices.place(choice), pack);
    float weight = choices.weight(choice);
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = fmaf(weight, x[i], sums[i]);
  }
  Pack<T, N>::round(sums).store(out + at * N);
}
