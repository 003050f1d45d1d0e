// SwiGLU and quantizing, step 1: a kernel for each.
//
// The product is written as bfloat16 only to be read back: 9 bytes move for each element.
//
// Block: 128 threads hold a row of 4096. Grid: a block for each row.
#include "../../../01_elementwise/kernels/swiglu/final.cu"
#include "../quantize/held_row.cuh"

__device__ Row gated(Row gate, Row up) {
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    float y[N];
#pragma unroll
    for (int i = 0; i < N; ++i) y[i] = op::swiglu<true>(gate.packs[p][i], up.packs[p][i]);
    gate.packs[p] = Pack<bfloat16>::round(y);
  }
  return gate;
}

__global__ void swiglu(const bfloat16* gate, const bfloat16* up, bfloat16* y) {
  gated(Row::load(gate), Row::load(up)).store(y);
}

__global__ void quantize(const bfloat16* y, signed char* values, float* scales) {
  Row::load(y).store_quantized(values, scales);
}
