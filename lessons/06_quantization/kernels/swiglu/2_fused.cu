// SwiGLU and quantizing, step 2: round the product while it is still in registers.
//
// SwiGLU alone could be cut up in any way. Cut by rows, it has all that a scale needs at hand, and
// 5 bytes move for each element.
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

__global__ void swiglu_quantize(const bfloat16* gate, const bfloat16* up, signed char* values,
                                float* scales) {
  gated(Row::load(gate), Row::load(up)).store_quantized(values, scales);
}
