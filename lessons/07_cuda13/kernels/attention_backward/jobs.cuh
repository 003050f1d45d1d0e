// A job is a tile of one head's keys. Blocks take jobs from a counter, and `together` heads take
// turns, from their first tile, which most queries see, to their last. The last heads come first,
// since `prepare` has left them in L2, and the first come last, where `finish` starts.
#pragma once

#include "products.cuh"
#include "workspace.cuh"

namespace attention::backward {

// What the producer tells the owners.
struct Job {
  Sequence sequence;
  int head;              // of the keys
  int first_key;         // in the sequence
  Range tiles;           // of the queries that see any of the keys. Each head of the group has them
  int steps;             // those of all its heads, or -1 if no job is left
  long long first_tile;  // in the workspace: that of the first step
};

// `Problem::sequence` without its assertion, which `prepare` has made: one call anywhere in a
// kernel makes ptxas wait for every wgmma.
template <class T>
__device__ inline Sequence checked_sequence(const Problem<T>& problem, int index) {
  Sequence s = {index, index, 0, 0, problem.query_rows, problem.key_rows};
  if (problem.query_offsets) {
    s = {index, 0, problem.query_offsets[index], problem.key_offsets[index]};
    s.queries = problem.query_offsets[index + 1] - s.first_query;
    s.keys = problem.key_offsets[index + 1] - s.first_key;
  }
  s.lowest = -s.queries;
  s.highest = min((problem.bottom_right ? s.keys - s.queries : 0) + problem.right, s.keys);
  return s;
}

// A block's first job has its own number, so that it starts without a trip to the counter.
template <class T, int SIZE>
__device__ inline void take_job(Job& job, bool first, const Problem<T>& problem,
                                const Workspace<SIZE>& workspace, int together) {
  unsigned tiles = (problem.longest_keys + KEYS - 1) / KEYS;
  unsigned heads = problem.sequences * problem.key_heads;
  for (;; first = false) {
    unsigned number = first ? blockIdx.x : gridDim.x + atomicAdd(workspace.jobs_taken, 1);
    if (number >= heads * tiles) {
      job.steps = -1;
      return;
    }
    // It counts from the end, so that the last group of heads is a whole one.
    unsigned from_end = heads * tiles - 1 - number;
    unsigned before = from_end / (tiles * together) * together;
    unsigned within = from_end - before * tiles, width = min(together, int(heads - before));
    unsigned head = before + within % width;
    job.first_key = (tiles - 1 - within / width) * KEYS;
    job.head = head % problem.key_heads;
    job.sequence = checked_sequence(problem, head / problem.key_heads);
    if (job.first_key < job.sequence.keys) break;
  }
  int group = problem.heads / problem.key_heads;
  job.tiles = job.sequence.queries_seeing(job.first_key, KEYS).tiles(workspace.QUERIES);
  job.steps = group * (job.tiles.end - job.tiles.begin);
  job.first_tile = workspace.first_tile(problem, job.sequence, job.head * group) + job.tiles.begin;
}

}  // namespace attention::backward
