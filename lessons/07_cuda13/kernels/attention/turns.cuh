// Consumer warpgroups take turns to start their products. Each waits at a barrier of its own, at
// which the one before it arrives. All must take the same number of turns.
#pragma once

#include <hpclab/named_barrier.cuh>
#include <hpclab/wgmma.cuh>

namespace attention {

using namespace hpclab;

template <int CONSUMERS>
struct Turns {
  int warpgroup;

  __device__ void open() const {
    if (warpgroup == CONSUMERS - 1) pass();
  }

  __device__ void take() const { barrier_sync(1 + warpgroup, 2 * WARPGROUP); }

  __device__ void pass() const {
    barrier_arrive(warpgroup == CONSUMERS - 1 ? 1 : 2 + warpgroup, 2 * WARPGROUP);
  }

  // Leave no barrier half full.
  __device__ void close() const {
    if (warpgroup == 0) take();
  }
};

}  // namespace attention
