// A stable sort of small integer keys, a digit at a time from the lowest. It is a scan at heart.
//
// A key's new place is the count of keys with a smaller digit, plus that of earlier keys with the
// same one. `count` finds each tile's histogram, `scan` runs along the tiles for each digit, and
// `place` adds what lies before a key within its own tile.
//
// Block: one warp, for a tile of `span` keys, or in `scan` for a digit.
#include <hpclab/reduce.cuh>

using namespace hpclab;

constexpr int DIGITS = 512;

template <class Key>
struct Pass {
  const Key* keys;
  long long count, span;
  long long limit;  // every key is below it
  long long shift;

  __device__ long long begin() const { return blockIdx.x * span; }
  __device__ long long end() const { return min(begin() + span, count); }

  // A lane past the end gets a digit that no key has.
  __device__ int digit(long long i) const {
    if (i >= end()) return DIGITS;
    assert(keys[i] >= 0 && keys[i] < limit && "an index is out of range");
    return (long long)keys[i] >> shift & (DIGITS - 1);
  }
};

// The sum over the lanes before this one.
__device__ inline long long sum_before(long long value) {
  long long sum = value;
  for (int gap = 1; gap < WARP; gap *= 2) {
    long long earlier = __shfl_up_sync(ALL_LANES, sum, gap);
    if (threadIdx.x >= gap) sum += earlier;
  }
  return sum - value;
}

// `counts` is [DIGITS][tiles].
template <class Key>
__global__ void __launch_bounds__(WARP) count(Pass<Key> pass, long long* counts) {
  __shared__ unsigned histogram[DIGITS];
  for (int digit = threadIdx.x; digit < DIGITS; digit += WARP) histogram[digit] = 0;
  __syncwarp();
  for (long long i = pass.begin() + threadIdx.x; i < pass.end(); i += WARP) {
    atomicAdd(&histogram[pass.digit(i)], 1u);
  }
  __syncwarp();
  for (int digit = threadIdx.x; digit < DIGITS; digit += WARP) {
    counts[(long long)digit * gridDim.x + blockIdx.x] = histogram[digit];
  }
}

// Replaces each count with the sum of those in earlier tiles.
__global__ void __launch_bounds__(WARP) scan(long long* counts, int tiles, long long* totals) {
  long long* row = counts + (long long)blockIdx.x * tiles;
  long long carry = 0;
  for (int first = 0; first < tiles; first += WARP) {
    int tile = first + threadIdx.x;
    long long own = tile < tiles ? row[tile] : 0, before = carry + sum_before(own);
    if (tile < tiles) row[tile] = before;
    carry = __shfl_sync(ALL_LANES, before + own, WARP - 1);
  }
  if (threadIdx.x == 0) totals[blockIdx.x] = carry;
}

// `origins` says where each key stood before the first pass. It is null in that one.
template <class Key>
__global__ void __launch_bounds__(WARP)
    place(Pass<Key> pass, const long long* origins, const long long* counts,
          const long long* totals, long long* new_keys, long long* new_origins) {
  constexpr int EACH = DIGITS / WARP;
  __shared__ long long next[DIGITS];  // the place of this tile's next key with each digit
  long long own[EACH], smaller = 0;
#pragma unroll
  for (int j = 0; j < EACH; ++j) {
    int digit = threadIdx.x * EACH + j;
    own[j] = smaller + counts[(long long)digit * gridDim.x + blockIdx.x];
    smaller += totals[digit];
  }
  smaller = sum_before(smaller);
#pragma unroll
  for (int j = 0; j < EACH; ++j) next[threadIdx.x * EACH + j] = smaller + own[j];

  for (long long first = pass.begin(); first < pass.end(); first += WARP) {
    long long i = first + threadIdx.x;
    int digit = pass.digit(i);
    unsigned alike = __match_any_sync(ALL_LANES, digit);
    int rank = __popc(alike & ((1u << threadIdx.x) - 1));
    __syncwarp();
    if (digit < DIGITS) {
      new_keys[next[digit] + rank] = pass.keys[i];
      new_origins[next[digit] + rank] = origins ? origins[i] : i;
    }
    __syncwarp();
    if (digit < DIGITS && rank == 0) next[digit] += __popc(alike);
  }
}

// Where each key's run ends among the sorted ones, by bisection. Block: a thread a key.
template <class End>
__global__ void find_ends(const long long* sorted, long long count, End* ends, long long limit) {
  long long key = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (key >= limit) return;
  long long low = 0, high = count;
  while (low < high) {
    long long middle = (low + high) / 2;
    if (sorted[middle] <= key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  ends[key] = low;
}
