// A ring of stages between one producer thread and the consumer warps of a block.
//
// Each stage has two mbarriers. `full` ends a phase when TMA has filled the stage, and `empty` when
// every consumer warp is done with it. In a cluster, a producer also writes into its neighbours'
// stages, so it waits for their consumers too.
#pragma once

#include <hpclab/cluster.cuh>
#include <hpclab/mbarrier.cuh>

namespace hpclab {

template <class Stage, int STAGES, int CLUSTER = 1>
struct Pipeline {
  using Position = RingPosition<STAGES>;

  // In shared memory. They stand apart from the stages, whose alignment would pad them to a KiB.
  struct Barriers {
    Mbarrier full[STAGES], empty[STAGES];
  };

  Stage* stages;
  Barriers& barriers;
  Position position = {};  // each thread keeps its own

  // Every thread of the cluster calls it.
  __device__ void init(int consumer_warps) {
    if (threadIdx.x == 0) {
      for (int stage = 0; stage < STAGES; ++stage) {
        barriers.full[stage].init(1);
        barriers.empty[stage].init(consumer_warps * CLUSTER);
      }
      publish_barriers();
    }
    if constexpr (CLUSTER > 1) {
      cluster_sync();
    } else {
      __syncthreads();
    }
  }

  // The producer: once the next stage is empty, `load(stage, full)` must ask for so many bytes.
  template <class Load>
  __device__ void produce(Load load, int bytes = sizeof(Stage)) {
    barriers.empty[position.stage].wait(position.parity ^ 1);  // the phase of the lap before
    barriers.full[position.stage].arrive_expecting(bytes);
    load(stages[position.stage], barriers.full[position.stage]);
    position.advance();
  }

  // The producer ends with it. A block must outlive its neighbours' last arrivals at its barriers.
  __device__ void drain() {
    for (int stage = 0; CLUSTER > 1 && stage < STAGES; ++stage) {
      barriers.empty[position.stage].wait(position.parity ^ 1);
      position.advance();
    }
  }

  // A consumer warp: wait for the next stage, and return its number. The shuffle shows the compiler
  // that the lanes agree, so that it works out wgmma's descriptors once a warp.
  __device__ int acquire() {
    barriers.full[position.stage].wait(position.parity);
    int stage = position.stage;
    position.advance();
    return __shfl_sync(0xffffffffu, stage, 0);
  }

  // A whole consumer warp calls it, once all its lanes are done with the stage.
  __device__ void release(int stage) {
    int lane = threadIdx.x % 32;
    if constexpr (CLUSTER > 1) {
      if (lane < CLUSTER) barriers.empty[stage].arrive_at(lane);
    } else {
      if (lane == 0) barriers.empty[stage].arrive();
    }
  }
};

}  // namespace hpclab
