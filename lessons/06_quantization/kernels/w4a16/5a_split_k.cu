// W4A16, step 5a: split k among several warps.
//
// With a warp for 16 rows, an SM has only a handful, and each waits for one kilobyte at a time.
// Four warps now share the rows, each with a quarter of k. Their sums meet in shared memory as
// float32, and are added in a fixed order and rounded once.
//
// Block: 4 warps, for 16 elements of y. packs is [n / 16][k / 64][lane], of four words each.
#include <hpclab/mma_instruction.cuh>
#include <hpclab/reduce.cuh>

#include "unpack.cuh"

using namespace w4a16;

constexpr int WARPS = 4;

// Add a pack's products with the lane's 16 values of x. All 8 columns of B hold the same x.
__device__ void multiply(float (&sums)[4], Pack<unsigned> pack, const bfloat16* x) {
  auto pairs = reinterpret_cast<const unsigned*>(x);
  Pack<unsigned> b[2] = {Pack<unsigned>::load(pairs), Pack<unsigned>::load(pairs + 4)};
  for (int word = 0; word < 4; ++word) {
    unsigned a[4];
    for (int i = 0; i < 4; ++i) {
      unsigned biased = insert(pack.items[word] >> 4 * i, 0xf * BOTH, MAGIC<bfloat16>);
      a[i] = subtract_pairs<bfloat16>(biased, MAGIC<bfloat16> + 8 * BOTH);
    }
    const unsigned* inputs = b[word / 2].items + word % 2 * 2;
    Mma<bfloat16>::run(sums, a, inputs[0], inputs[1]);
  }
}

extern "C" __global__ void gemv(const bfloat16* x, const Pack<unsigned>* packs, const float* scales,
                                bfloat16* y, int k) {
  int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, row = 16 * blockIdx.x + lane / 4;
  int groups = k / 128, begin = warp * groups / WARPS, end = begin + groups / WARPS;
  packs += blockIdx.x * groups * 2 * WARP + lane, scales += row * groups, x += lane % 4 * 16;
  float upper = 0.0f, lower = 0.0f;  // of `row`, and of the one 8 below it
#pragma unroll 1
  for (int group = begin; group < end; ++group) {
    float unscaled[4] = {};
    for (int side = 0; side < 2; ++side) {
      multiply(unscaled, packs[(2 * group + side) * WARP], x + 128 * group + 64 * side);
    }
    upper += scales[group] * unscaled[0];
    lower += scales[8 * groups + group] * unscaled[2];
  }

  __shared__ float partials[WARPS][16];
  if (lane % 4 == 0) partials[warp][lane / 4] = upper, partials[warp][lane / 4 + 8] = lower;
  __syncthreads();
  if (threadIdx.x < 16) {
    float sum = 0.0f;
    for (int i = 0; i < WARPS; ++i) sum += partials[i][threadIdx.x];
    y[16 * blockIdx.x + threadIdx.x] = bfloat16(sum);
  }
}
