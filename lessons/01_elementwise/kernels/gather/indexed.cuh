// A tensor that is reached through another of indices, along one dimension.
// hpclab/ops/indexing/indexed.py fills this struct.
#pragma once

#include <hpclab/layout.cuh>

using namespace hpclab;

template <class Index, int RANK>
struct Indexed {
  const Index* index;
  Strides<RANK> index_strides;
  Strides<RANK> strides;  // of the tensor, with 0 along the indexed dimension
  long long step, size;   // along that dimension

  __device__ long long read(const Position<RANK>& position) const {
    return index[index_strides.offset(position)];
  }

  // Where in the tensor the index `at`, which was read at `position`, points.
  __device__ long long offset(const Position<RANK>& position, long long at) const {
    assert(at >= 0 && at < size && "an index is out of range");
    return strides.offset(position) + at * step;
  }
};
