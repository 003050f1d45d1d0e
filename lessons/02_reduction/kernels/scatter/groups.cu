// Sum the rows that share a key, in a fixed order and without atomics: an embedding's gradient.
//
// Once the keys are sorted, a group is a range of them. A thread adds up one pack of its group's
// rows, so every row of the result is written once, and those that no key names need no clearing.
// A frequent token would leave a few threads with most of the work. So, as in the sum ladder, there
// are two passes: the first adds up each aligned run of RUN sorted keys that lies within one group.
//
// Block: a thread for a pack of a run, or of a group. Grid: as many blocks as cover those.
#include <hpclab/layout.cuh>
#include <hpclab/pack.cuh>

using namespace hpclab;

constexpr int THREADS = 256, RUN = 32;

template <class T>
struct Rows {
  const T* data;
  long long stride, step;    // between rows, and along one
  const long long* origins;  // the row of each sorted key
  Shape<2> shape;            // its last size is the packs in a row

  // Add a pack of the rows of the sorted keys `begin` to `end`.
  template <int N>
  __device__ void add(float (&sums)[N], long long pack, long long begin, long long end) const {
#pragma unroll 4
    for (long long i = begin; i < end; ++i) {
      auto terms = Pack<T, N>::load(data + origins[i] * stride + pack * N * step);
#pragma unroll
      for (int j = 0; j < N; ++j) sums[j] += terms[j];
    }
  }
};

// `partials` is [runs][N][packs], so that neighbouring threads touch neighbouring floats.
template <class T, int N>
__global__ void __launch_bounds__(THREADS)
    sum_runs(Rows<T> rows, const long long* sorted, long long count, float* partials) {
  long long i = (long long)blockIdx.x * THREADS + threadIdx.x, packs = rows.shape.sizes[1].value;
  Position<2> place = rows.shape.position(i);
  long long run = place.at[0], pack = place.at[1];
  if (i >= count || sorted[run * RUN] != sorted[run * RUN + RUN - 1]) return;
  float sums[N] = {};
  rows.add(sums, pack, run * RUN, run * RUN + RUN);
#pragma unroll
  for (int j = 0; j < N; ++j) partials[(run * N + j) * packs + pack] = sums[j];
}

// With `onto`, a sum starts from what `out` holds. The group `skipped` counts as empty.
template <class T, int N>
__global__ void __launch_bounds__(THREADS)
    sum_groups(Rows<T> rows, const long long* ends, long long count, const float* partials,
               long long skipped, bool onto, T* out) {
  long long i = (long long)blockIdx.x * THREADS + threadIdx.x, packs = rows.shape.sizes[1].value;
  if (i >= count) return;
  Position<2> place = rows.shape.position(i);
  long long group = place.at[0], pack = place.at[1];
  long long begin = group ? ends[group - 1] : 0, end = ends[group];

  float sums[N] = {};
  if (onto) {
    auto start = Pack<T, N>::load(out + i * N);
#pragma unroll
    for (int j = 0; j < N; ++j) sums[j] = start[j];
  }
  if (begin < end && group != skipped) {
    long long first_run = (begin + RUN - 1) / RUN, last_run = max(end / RUN, first_run);
    rows.add(sums, pack, begin, min(first_run * RUN, end));
#pragma unroll 4
    for (long long run = first_run; run < last_run; ++run) {
#pragma unroll
      for (int j = 0; j < N; ++j) sums[j] += partials[(run * N + j) * packs + pack];
    }
    rows.add(sums, pack, last_run * RUN, end);
  }
  Pack<T, N>::round(sums).store(out + i * N);
}
