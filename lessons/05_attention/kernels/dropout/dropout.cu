// Dropout without a mask, as in attention: an element's fate is a function of the seed and its
// number, so the backward pass draws it again. That is this same kernel, on the gradient.
//
// Element i takes word i % 4 of Philox's draw number i / 4, whatever the dtype and the GPU.
//
// Block: a thread a pack of 16 bytes. Grid: as many blocks as cover the tensor.
#include <hpclab/pack.cuh>

#include "../scores.cuh"

// `input` may be `out`. Both are contiguous and aligned for packs.
template <class T, int THREADS>
__global__ void __launch_bounds__(THREADS)
    dropout(T* out, const T* input, long long count, const uint2* seed, unsigned threshold,
            float boost) {
  constexpr int N = 16 / sizeof(T);
  long long first = ((long long)blockIdx.x * THREADS + threadIdx.x) * N;
  if (first >= count) return;
  bool whole = first + N <= count;

  hpclab::Pack<T, N> x = {};
  if (whole) {
    x = hpclab::Pack<T, N>::load(input + first);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (first + i < count) x.items[i] = input[first + i];
    }
  }

  // As in torch, a dropped element is multiplied by zero, so a NaN stays one.
  float values[N];
#pragma unroll
  for (int i = 0; i < N; i += 4) {
    long long draw = (first + i) / 4;
    uint4 random = attention::philox(make_uint4(draw, draw >> 32, 0, 0), *seed);
    unsigned words[] = {random.x, random.y, random.z, random.w};
#pragma unroll
    for (int j = 0; j < 4; ++j) values[i + j] = words[j] >= threshold ? boost : 0.0f;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] *= x[i];

  auto y = hpclab::Pack<T, N>::round(values);
  if (whole) return y.store(out + first);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (first + i < count) out[first + i] = y.items[i];
  }
}
