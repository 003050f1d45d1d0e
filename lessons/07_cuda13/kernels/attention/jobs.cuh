// A job is a tile of one head's queries. Jobs are numbered, and a block takes them in rising order.
//
// Under a causal mask their work differs, and the GPU ends soonest if the longest come first. But
// jobs that run at one time should share their heads, so that L2 serves them. So `together` heads
// take turns, from their last tile to their first. Packed sequences come one after another.
#pragma once

#include "../../../05_attention/kernels/problem.cuh"

namespace attention {

// What the producer tells the consumers. Queries and keys are counted from the sequence's start.
struct Job {
  int batch, head, row;     // where its first query lies in the tensors
  int queries;              // how many it has
  int key_head, first_key;  // where the sequence's keys start
  int keys;                 // those that any query of the sequence sees
  int diagonal;             // its first query sees the keys before this one, the next one more
  int tiles;                // of keys. It is at least 1, or 0 if no job is left
};

template <class T, int QUERIES, int KEYS>
struct Jobs {
  const Problem<T>& problem;
  int together;
  int reached = 0, passed = 0;  // a packed sequence, and the jobs of those before it

  __device__ Job find(int number) {
    bool packed = problem.query_offsets;
    int heads = packed ? problem.heads : problem.sequences * problem.heads;
    for (; reached < (packed ? problem.sequences : 1); ++reached) {
      Sequence sequence = sequence_at(reached);
      int tiles = (sequence.queries + QUERIES - 1) / QUERIES;
      if (number - passed < heads * tiles) return among(sequence, heads, tiles, number);
      passed += heads * tiles;
    }
    return {};
  }

 private:
  // `Problem::sequence` without its assertion, which prepare.cu has passed.
  __device__ Sequence sequence_at(int index) const {
    Sequence s = {index, 0, 0, 0, problem.query_rows, problem.key_rows};
    if (problem.query_offsets) {
      s.first_query = problem.query_offsets[index], s.first_key = problem.key_offsets[index];
      s.queries = problem.query_offsets[index + 1] - s.first_query;
      s.keys = problem.key_offsets[index + 1] - s.first_key;
    }
    s.highest = min((problem.bottom_right ? s.keys - s.queries : 0) + problem.right, s.keys);
    return s;
  }

  // It counts from the end, so that the last group of heads is a whole one.
  __device__ Job among(const Sequence& sequence, int heads, int tiles, int number) const {
    unsigned from_end = passed + heads * tiles - 1 - number;
    unsigned later_heads = from_end / (tiles * together) * together;
    unsigned within = from_end - later_heads * tiles,
             width = min(together, heads - int(later_heads));
    unsigned head = heads - 1 - later_heads - within % width;
    // If the tiles have room to spare, let the first be the short one: it sees the fewest keys.
    int spare = (tiles * QUERIES - sequence.queries) / KEYS * KEYS;
    int end = (within / width + 1) * QUERIES - spare, first = max(end - QUERIES, 0);
    int keys = max(min(sequence.keys, sequence.queries + sequence.highest), 0);
    int seen = min(keys, end + sequence.highest);
    Job job;
    job.batch = head / problem.heads, job.head = head % problem.heads;
    job.row = sequence.first_query + first, job.queries = min(end, sequence.queries) - first;
    job.key_head = job.head / (problem.heads / problem.key_heads);
    job.first_key = sequence.first_key, job.keys = keys;
    job.diagonal = first + sequence.highest + 1;
    job.tiles = max((seen + KEYS - 1) / KEYS, 1);
    return job;
  }
};

}  // namespace attention
