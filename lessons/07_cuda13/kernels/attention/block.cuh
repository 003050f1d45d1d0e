// What the producer and the consumers of the library's kernel share.
#pragma once

#include <hpclab/outbox.cuh>
#include <hpclab/pipeline.cuh>

#include "head_tile.cuh"
#include "jobs.cuh"

namespace attention {

// Each consumer has 64 queries. Keys and values go through one ring, in the order of their use.
template <class Element, int HEAD_SIZE, int CONSUMER_COUNT, int STAGES>
struct Block {
  using T = Element;
  static constexpr int SIZE = HEAD_SIZE, CONSUMERS = CONSUMER_COUNT;
  static constexpr int QUERIES = 64 * CONSUMERS, KEYS = 128, WARPS = 4 * CONSUMERS;
  static constexpr int THREADS = (CONSUMERS + 1) * WARPGROUP;

  // Two consumers have the registers to hold their queries, and free the tile at once.
  static constexpr bool HOLDS_QUERIES = CONSUMERS == 2;
  static constexpr int QUERY_STAGES = SIZE == 64 ? 2 : 1;
  static constexpr int NOTED_JOBS = 4;  // the producer is never more than three ahead

  using Queries = HeadTile<T, QUERIES, SIZE>;
  using Tile = HeadTile<T, KEYS, SIZE>;
  using QueryRing = Pipeline<Queries, QUERY_STAGES>;
  using Ring = Pipeline<Tile, STAGES>;

  struct Tiles {  // in dynamic shared memory
    Queries queries[QUERY_STAGES];
    Tile stages[STAGES];
    Parcel<T> parcels[WARPS][Tile::SLABS];
  };

  struct Notes {  // in static shared memory
    typename QueryRing::Barriers queries;
    typename Ring::Barriers stages;
    Mbarrier tail;  // see `Producer::load_values`
    Job jobs[NOTED_JOBS];
  };

  const Problem<T>& problem;
  Tiles& tiles;
  Notes& notes;
  QueryRing query_ring{tiles.queries, notes.queries};
  Ring ring{tiles.stages, notes.stages};

  // Every thread calls it.
  __device__ void init() {
    if (threadIdx.x == 0) notes.tail.init(1);
    query_ring.init(WARPS);
    ring.init(WARPS);
  }

  // The block's `count`-th job. It is there once its queries are.
  __device__ Job& job(unsigned count) const { return notes.jobs[count % NOTED_JOBS]; }
};

}  // namespace attention
