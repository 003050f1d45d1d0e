// Whole kernels for TMA's im2col mode, and for wgmma on a patch of an image.
// Needs: sm_90a
#include <hpclab/im2col.cuh>

#include "../../../lessons/07_cuda13/kernels/convolution/patch.cuh"

using namespace hpclab;

constexpr int WORDS = 1024;

__device__ void expect(Mbarrier& landed, int bytes) {
  if (threadIdx.x == 0) {
    landed.init(1);
    publish_barriers();
    landed.arrive_expecting(bytes);
  }
  publish_shared_writes();
  __syncthreads();
}

// All of shared memory, after the copy has landed there.
extern "C" __global__ void load(const __grid_constant__ TensorMap map, int channel, Window first,
                                int dx, int dy, int bytes, int* out) {
  __shared__ alignas(1024) int tile[WORDS];
  __shared__ Mbarrier landed;
  for (int i = threadIdx.x; i < WORDS; i += blockDim.x) tile[i] = -1;
  expect(landed, bytes);
  if (threadIdx.x == 0) load_taps(tile, map, landed, channel, first, dx, dy);
  landed.wait(0);
  for (int i = threadIdx.x; i < WORDS; i += blockDim.x) out[i] = tile[i];
}

extern "C" __global__ void store(const __grid_constant__ TensorMap map, int channel, Window first) {
  __shared__ alignas(1024) int tile[WORDS];
  for (int i = threadIdx.x; i < WORDS; i += blockDim.x) tile[i] = 0x20002 * i + 0x20001;
  publish_shared_writes();
  __syncthreads();
  if (threadIdx.x > 0) return;
  store_pixels(map, tile, channel, first);
  commit_stores();
  wait_for_store_reads<0>();
}

// One tap of an 8x8 tile: an operand that starts within the swizzle's pattern, and whose groups of
// lines are no multiple of it apart.
extern "C" __global__ void multiply(const __grid_constant__ TensorMap image,
                                    const __grid_constant__ TensorMap weights, int tap,
                                    float* out) {
  __shared__ Patch<half, 8> patch;
  __shared__ OperandTile<half, 32> filters;
  __shared__ Mbarrier landed;
  expect(landed, patch.BYTES + sizeof(filters));
  if (threadIdx.x == 0) {
    load_box(&patch, image, landed, 0, 0);
    load_box(&filters, weights, landed, 0, 0);
  }
  landed.wait(0);
  WarpgroupSums<32> sums = {};
  wgmma_begin(sums);
  for (int slice = 0; slice < 4; ++slice) {
    wgmma_by_descriptors<half>(sums, patch.descriptor(tap, slice), filters.descriptor(0, slice));
  }
  wgmma_commit();
  wgmma_wait(sums);
  for (int i = 0; i < sums.COUNT; ++i) out[sums.row(i) * 32 + sums.column(i)] = sums[i];
}
