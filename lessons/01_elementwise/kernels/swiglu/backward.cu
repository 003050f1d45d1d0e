// A gated activation's two gradients in one pass. Apart they read `grad` and `gate` twice, and move
// seven tensors; together they move five.
//
// It is the pointwise template with a second result, and takes the same operands.
//
// Block: THREADS threads take LOADS packs each. Grid: as many blocks as cover the results.
#include "final.cu"

// FUNCTION and GRADIENT are a pair from final.cu. The compiler finds the work that they share.
template <auto FUNCTION, auto GRADIENT>
struct Gated {
  template <int N, int RANK, class Out, class Grad, class Gate, class Up>
  static __device__ void apply(const Position<RANK>& at, Out to_gate, Out to_up, Grad grads,
                               Gate gates, Up ups) {
    auto grad = grads.template load<N>(at);
    auto gate = gates.template load<N>(at);
    auto up = ups.template load<N>(at);
    float of_gate[N], of_up[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      of_gate[i] = GRADIENT(grad[i], gate[i], up[i]);
      of_up[i] = FUNCTION(gate[i], grad[i]);
    }
    to_gate.store(at, of_gate);
    to_up.store(at, of_up);
  }
};

template <class F, int N, int THREADS, int LOADS, int RANK, class... Operands>
__global__ void __launch_bounds__(THREADS)
    both_gradients(long long packs, int tail, Shape<RANK> shape, Operands... operands) {
  long long first = (long long)blockIdx.x * (THREADS * LOADS) + threadIdx.x;
#pragma unroll 1
  for (int load = 0; load < LOADS && first + load * THREADS < packs; ++load) {
    Position<RANK> position = shape.position(first + load * THREADS);
    position.at[RANK - 1] *= N;
    F::template apply<N>(position, operands...);
  }
  if constexpr (RANK == 1 && N > 1) {
    if (first < tail) F::template apply<1>(Position<1>{packs * N + first}, operands...);
  }
}
