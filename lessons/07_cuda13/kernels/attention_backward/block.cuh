// A block's shared memory, and the producer that fills it.
#pragma once

#include "jobs.cuh"

namespace attention::backward {

// The barriers of slots that some fill, and all warps of the owners read.
template <int SLOTS>
struct Ring {
  using Position = RingPosition<SLOTS>;

  Mbarrier full[SLOTS], empty[SLOTS];

  __device__ void init(int writers, int readers = WARPS) {
    for (int i = 0; i < SLOTS; ++i) full[i].init(writers), empty[i].init(readers);
  }
  __device__ void await_full(Position at) { full[at.stage].wait(at.parity); }
  __device__ void await_empty(Position at) { empty[at.stage].wait(at.parity ^ 1); }

  // A whole warp has written its part of a slot, or is done with the slot.
  __device__ void hand_over(Position at) { arrive_as_warp(full[at.stage]); }
  __device__ void release(Position at) { arrive_as_warp(empty[at.stage]); }

  // For a slot that each thread reads itself, and that a bulk copy refills. One lane could arrive
  // for its warp, but racecheck credits only the threads that arrive.
  __device__ void release_as_thread(Position at) { empty[at.stage].arrive(); }

 private:
  static __device__ void arrive_as_warp(Mbarrier& barrier) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) barrier.arrive();
  }
};

template <class T, int SIZE>
struct Block {
  static constexpr int QUERIES = TILE / SIZE, STAGES = 3;
  static constexpr int JOBS = 4;  // the producer finds one while the owners may need two

  struct Stage {
    HeadTile<T, QUERIES, SIZE> q, dout;
  };

  HeadTile<T, KEYS, SIZE> k, v;
  Stage stages[STAGES];
  HeadTile<T, KEYS, QUERIES> ds[2];
  Parcel<T> outboxes[WARPS][SIZE / 64];
  Statistics<QUERIES> statistics[STAGES];
  Job jobs[JOBS];
  Ring<1> key_ring;  // it guards k, v and the job
  Ring<STAGES> stage_ring;
  Ring<2> ds_ring;

  __device__ void init() {
    key_ring.init(1);
    stage_ring.init(1, OWNERS * WARPGROUP);
    ds_ring.init(WARPS);
    publish_barriers();
  }

  // One thread calls it.
  __device__ void produce(const Maps& maps, const Problem<T>& problem,
                          const Workspace<SIZE>& workspace, int together) {
    RingPosition<STAGES> at;
    for (unsigned taken = 0;; ++taken) {
      RingPosition<1> keys = {0, int(taken % 2)};
      Job& job = jobs[taken % JOBS];
      take_job(job, taken == 0, problem, workspace, together);
      if (job.steps < 0) {
        key_ring.await_empty(keys);
        return key_ring.full[0].arrive();
      }

      int head = job.head * (problem.heads / problem.key_heads), tile = 0;
      const Statistics<QUERIES>* of_head = workspace.statistics + job.first_tile;
      auto load_step = [&] {
        stage_ring.await_empty(at);
        Mbarrier& landed = stage_ring.full[at.stage];
        int row = job.sequence.first_query + (job.tiles.begin + tile) * QUERIES;
        landed.arrive_expecting(sizeof(Stage) + sizeof(*of_head));
        stages[at.stage].q.load(maps.q, landed, row, head, job.sequence.batch);
        stages[at.stage].dout.load(maps.dout, landed, row, head, job.sequence.batch);
        load_bytes(&statistics[at.stage], of_head + tile, sizeof(*of_head), landed);
        at.advance();
        if (++tile == job.tiles.end - job.tiles.begin) tile = 0, ++head, of_head += workspace.tiles;
      };

      if (job.steps > 0) load_step();  // a stage comes free before the keys do
      key_ring.await_empty(keys);
      Mbarrier& landed = key_ring.full[0];
      int row = job.sequence.first_key + job.first_key;
      landed.arrive_expecting(sizeof(k) + sizeof(v));
      k.load(maps.k, landed, row, job.head, job.sequence.batch);
      v.load(maps.v, landed, row, job.head, job.sequence.batch);
#pragma unroll 1
      for (int step = 1; step < job.steps; ++step) load_step();
    }
  }
};

}  // namespace attention::backward
