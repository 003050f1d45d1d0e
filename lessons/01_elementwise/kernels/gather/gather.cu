// Gather: a copy whose source is chosen by a tensor of indices. An embedding is one too.
//
// The stores are coalesced whatever the indices are. Where one index serves a whole row, as in an
// embedding, so are the loads, and a Word is a pack of the row. Each load waits for its index, so a
// thread has several under way: first all its indices, and then all its words.
//
// Block: THREADS threads take LOADS words each. Grid: as many blocks as cover the output.
#include <hpclab/pack.cuh>

#include "indexed.cuh"

// Sizes and strides count words of BYTES bytes.
template <int BYTES, class Index, int RANK, int THREADS, int LOADS>
__global__ void __launch_bounds__(THREADS) gather(void* out, const void* input, long long count,
                                                  Shape<RANK> shape, Indexed<Index, RANK> source) {
  using Bits = typename Word<BYTES>::type;
  long long first = (long long)blockIdx.x * (THREADS * LOADS) + threadIdx.x;

  Position<RANK> positions[LOADS];
  long long indices[LOADS];
#pragma unroll
  for (int load = 0; load < LOADS; ++load) {
    positions[load] = shape.position(min(first + load * THREADS, count - 1));
    indices[load] = source.read(positions[load]);
  }
  long long offsets[LOADS];  // apart from the loads, or each assertion would hold up the next one
#pragma unroll
  for (int load = 0; load < LOADS; ++load) {
    offsets[load] = source.offset(positions[load], indices[load]);
  }
  Bits words[LOADS];
#pragma unroll
  for (int load = 0; load < LOADS; ++load) {
    words[load] = static_cast<const Bits*>(input)[offsets[load]];
  }
#pragma unroll
  for (int load = 0; load < LOADS; ++load) {
    long long at = first + load * THREADS;
    if (at < count) static_cast<Bits*>(out)[at] = words[load];
  }
}
