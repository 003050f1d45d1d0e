// W4A16, step 5b: a pipeline.
//
// A warp still waits for each group before it asks for the next. With `cp.async` it keeps two more
// on their way. x and the scales come with the weights: one plain load in the loop would make the
// warp wait for memory in every turn again. Each has its own ring, and needs no barrier.
//
// Block: 4 warps, for 16 elements of y. packs is [n / 16][k / 64][lane], of four words each.
#include <hpclab/async_copy.cuh>
#include <hpclab/mma_instruction.cuh>
#include <hpclab/reduce.cuh>
#include <hpclab/shared_address.cuh>

#include "copy_word.cuh"
#include "unpack.cuh"

using namespace w4a16;

constexpr int WARPS = 4, STAGES = 3;

struct Stage {
  Pack<unsigned> packs[2][WARP];
  bfloat16 x[128];
  float scales[16];
};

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
  int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  int groups = k / 128, begin = warp * groups / WARPS, end = begin + groups / WARPS;
  packs += blockIdx.x * groups * 2 * WARP + lane, scales += (16 * blockIdx.x + lane % 16) * groups;

  __shared__ Stage rings[WARPS][STAGES];
  auto fetch = [&](int group) {
    Stage& stage = rings[warp][group % STAGES];
    if (group < end) {
      for (int side = 0; side < 2; ++side) {
        copy_async(shared_address(&stage.packs[side][lane]), packs + (2 * group + side) * WARP);
      }
      if (lane < 16) {
        copy_async(shared_address(&stage.x[8 * lane]), x + 128 * group + 8 * lane);
        copy_word_async(shared_address(&stage.scales[lane]), scales + group);
      }
    }
    commit_copies();
  };
  for (int i = 0; i < STAGES - 1; ++i) fetch(begin + i);

  float upper = 0.0f, lower = 0.0f;  // of row `lane / 4`, and of the one 8 below it
#pragma unroll 1
  for (int group = begin; group < end; ++group) {
    wait_for_copies<STAGES - 2>();
    __syncwarp();
    fetch(group + STAGES - 1);
    const Stage& stage = rings[warp][group % STAGES];
    float unscaled[4] = {};
    for (int side = 0; side < 2; ++side) {
      multiply(unscaled, stage.packs[side][lane], stage.x + 64 * side + lane % 4 * 16);
    }
    upper += stage.scales[lane / 4] * unscaled[0];
    lower += stage.scales[lane / 4 + 8] * unscaled[2];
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
