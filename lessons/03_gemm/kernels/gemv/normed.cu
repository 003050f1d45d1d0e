// GEMV with an RMSNorm before it and a SwiGLU after it: three launches of a decoding step in one.
//
// The norm divides all of x by one number, which can as well divide the finished sums. Every block
// reads the whole of x anyway, so it adds up the squares as it goes, and waits for no other block.
// For the SwiGLU, a block takes a row of the gate's weights together with the same row of up's.
//
// Block: two rows of the weights; its warps take turns along k. Grid: enough blocks for n.
#include "part.cuh"

namespace gemv {

template <class T>
struct Vector {
  const T* data;
  long long stride;
};

// If GATED, there are 2 * n rows of weights, the gate's first, and as many entries of the bias.
template <class T>
struct NormedProblem {
  Vector<T> x, norm, bias;  // the bias may be null
  Matrices<const T> weights;
  T* out;
  int n, k;
  float eps;
};

constexpr int ROWS = 2, MOST_WARPS = 4;  // small blocks end evenly

// The operands are PACKED if they are aligned, contiguous and made of whole packs.
template <class T, bool GATED, bool PACKED>
__global__ void __launch_bounds__(MOST_WARPS* WARP) normed_rows(NormedProblem<T> problem) {
  constexpr int WIDTH = 16 / sizeof(T), OUTPUTS = GATED ? ROWS / 2 : ROWS;
  __shared__ float of_warps[ROWS + 1][MOST_WARPS];  // the last row is for the squares
  auto [x, norm, bias, weights, out, n, k, eps] = problem;
  int first = blockIdx.x * OUTPUTS, start = threadIdx.x * WIDTH, round = blockDim.x * WIDTH;

  const T* rows[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    long long row = min(first + i % OUTPUTS, n - 1) + (long long)(i / OUTPUTS) * n;
    rows[i] = weights.at(0, row, 0);
    if (PACKED && start < k) prefetch_to_l2(rows[i] + start);
  }
  if (PACKED && blockIdx.x == 0 && start < k) prefetch_to_l2(norm.data + start);
  wait_for_previous_kernel();

  float sums[ROWS + 1] = {};
#pragma unroll 2
  for (int at = start; at < k; at += round) {
    Pack<T> packs[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      long long step = weights.column_stride;
      packs[i] = PACKED ? load_once(rows[i] + at) : gather(rows[i] + at * step, step, k - at);
    }
    auto load = [count = k - at, at](Vector<T> from) {
      if (PACKED) return Pack<T>::load(from.data + at);
      return gather(from.data + at * from.stride, from.stride, count);
    };
    Pack<T> values = load(x), factors = load(norm);
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) {
      sums[ROWS] += values[j] * values[j];
#pragma unroll
      for (int i = 0; i < ROWS; ++i) sums[i] += packs[i][j] * (values[j] * factors[j]);
    }
  }
  let_next_kernel_start();

#pragma unroll
  for (int i = 0; i <= ROWS; ++i) {
    float sum = warp_reduce(sums[i], Add{});
    if (threadIdx.x % WARP == 0) of_warps[i][threadIdx.x / WARP] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= min(OUTPUTS, n - first)) return;

  auto total = [](const float* parts) {
    float sum = 0.0f;
#pragma unroll 4
    for (int warp = 0; warp < blockDim.x / WARP; ++warp) sum += parts[warp];
    return sum;
  };
  float scale = rsqrtf(total(of_warps[ROWS]) / k + eps), results[ROWS / OUTPUTS];
  long long column = first + threadIdx.x;
#pragma unroll
  for (int half = 0; half < ROWS / OUTPUTS; ++half) {
    results[half] = scale * total(of_warps[half * OUTPUTS + threadIdx.x]);
    if (bias.data) results[half] += float(bias.data[(column + half * n) * bias.stride]);
  }
  if constexpr (GATED) results[0] = op::silu<(sizeof(T) < 4)>(results[0]) * results[1];
  out[column] = T(results[0]);
}

}  // namespace gemv
