// Exercise query_gradient: find the missing term of the backward pass.
//
// As in `rescale`, each head has one query: out = softmax(k @ q) @ v. The forward pass kept out and
// lse, the log-sum-exp of the scores. Given d_out, find d_q. This kernel recomputes the weights
// rightly. But it treats each as if it depended on its own score alone, when all of them share a
// denominator. Mend `d_score`.
//
// Block: one warp, with a lane for each of the 32 columns. Grid: a block for each head.
//
// Budget: each element of k and v read once; no shared memory; no local memory.
#include <hpclab/reduce.cuh>

using namespace hpclab;

constexpr int D = 32;

__device__ float dot(float a, float b) { return warp_reduce(a * b, Add{}); }

extern "C" __global__ void query_gradient(const float* q, const float* k, const float* v,
                                          const float* out, const float* lse, const float* d_out,
                                          float* d_q, int keys) {
  int at = blockIdx.x * D + threadIdx.x;
  k += blockIdx.x * keys * D + threadIdx.x;
  v += blockIdx.x * keys * D + threadIdx.x;
  float query = q[at], incoming = d_out[at];

  float total = 0.0f;
  for (int i = 0; i < keys; ++i) {
    float key = k[i * D];
    float weight = expf(dot(query, key) - lse[blockIdx.x]);
    float d_weight = dot(incoming, v[i * D]);
    float d_score = weight * d_weight;
    total += d_score * key;
  }
  d_q[at] = total;
}
