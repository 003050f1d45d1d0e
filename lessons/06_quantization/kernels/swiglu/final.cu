// SwiGLU and quantizing, final: a source for the quantizing kernels that computes what they hold.
//
// The product is rounded to T, as it would be between two operators, so fusing changes no bit.
#include "../../../01_elementwise/kernels/swiglu/final.cu"
#include "../quantize/final.cu"

template <class T>
struct Gated {
  using Element = T;

  Rows<T> gate, up;

  template <int N, int TEAM, int PACKS>
  __device__ void load(const Piece<N, TEAM>& piece, Pack<T, N> (&packs)[PACKS]) const {
    Pack<T, N> gates[PACKS], ups[PACKS];
    gate.load(piece, gates);
    up.load(piece, ups);
#pragma unroll
    for (int p = 0; p < PACKS; ++p) {
      float products[N];
#pragma unroll
      for (int i = 0; i < N; ++i) products[i] = op::swiglu<sizeof(T) == 2>(gates[p][i], ups[p][i]);
      packs[p] = Pack<T, N>::round(products);
    }
  }
};
