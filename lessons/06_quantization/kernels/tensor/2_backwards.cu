// A scale a tensor, step 2: read it backwards the second time.
//
// The first kernel leaves the end of the tensor in the L2 cache. A second kernel that starts from
// the front pushes those lines out before it gets to them. One that starts from the end finds them.
//
// Block: 256 threads take four packs each. Grid: a block for each 8192 elements, in both kernels.
#include <hpclab/pack.cuh>
#include <hpclab/reduce.cuh>

using namespace hpclab;

constexpr int THREADS = 256, PACKS = 4, N = 8;
constexpr float LEAST_SCALE = 0x1p-64f;  // or a tensor of zeros would divide 0 by 0

// `largest` starts at zero.
__global__ void measure(const bfloat16* x, float* largest) {
  __shared__ float partials[THREADS / WARP];
  x += (blockIdx.x * PACKS * THREADS + threadIdx.x) * N;

  float mine = 0.0f;
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    auto pack = Pack<bfloat16>::load(x + p * THREADS * N);
#pragma unroll
    for (int i = 0; i < N; ++i) mine = fmaxf(mine, fabsf(pack[i]));
  }
  float ours = block_reduce<THREADS>(mine, Max{}, partials);
  if (threadIdx.x == 0) atomicMax(reinterpret_cast<int*>(largest), __float_as_int(ours));
}

__global__ void quantize(const bfloat16* x, const float* largest, signed char* values,
                         float* scale) {
  int block = gridDim.x - 1 - blockIdx.x;
  int first = (block * PACKS * THREADS + threadIdx.x) * N;
  Pack<bfloat16> packs[PACKS];
#pragma unroll
  for (int p = 0; p < PACKS; ++p) packs[p] = Pack<bfloat16>::load(x + first + p * THREADS * N);

  float step = fmaxf(*largest / 127, LEAST_SCALE);
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    Pack<signed char, N> codes;
#pragma unroll
    for (int i = 0; i < N; ++i) codes.items[i] = __float2int_rn(packs[p][i] / step);
    codes.store(values + first + p * THREADS * N);
  }
  if (first == 0) *scale = step;
}
