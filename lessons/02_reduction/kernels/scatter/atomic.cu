// Scatter-add: the first step of the sum ladder, with a sum for each place that an index names.
//
// The sums are float32 whatever the terms are. Atomics add them in no fixed order; for the same
// bits each time, `destinations` lists the places, to be sorted and summed by groups.cu.
//
// Block: a thread a term. Grid: as many blocks as cover the terms.
#include <hpclab/pack.cuh>

#include "../../../01_elementwise/kernels/gather/indexed.cuh"

constexpr int THREADS = 256;

template <class T, class Index, int RANK>
__global__ void __launch_bounds__(THREADS)
    scatter_add(float* sums, long long count, Shape<RANK> shape, Indexed<Index, RANK> to,
                const T* terms, Strides<RANK> term_strides) {
  long long i = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (i >= count) return;
  Position<RANK> position = shape.position(i);
  float term = float(terms[term_strides.offset(position)]);
  atomicAdd(sums + to.offset(position, to.read(position)), term);
}

template <class Index, int RANK>
__global__ void __launch_bounds__(THREADS)
    destinations(long long* out, long long count, Shape<RANK> shape, Indexed<Index, RANK> to) {
  long long i = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (i >= count) return;
  Position<RANK> position = shape.position(i);
  out[i] = to.offset(position, to.read(position));
}
