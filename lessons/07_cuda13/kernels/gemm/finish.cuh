// From a consumer's sums to the result in global memory: lesson 03's epilogue, done in wgmma's
// layout and sent out through the warp's outbox.
#pragma once

#include "../../../03_gemm/kernels/product.cuh"
#include "block.cuh"

namespace hopper {

// A value for each of N columns, such as a bias. Each lane keeps one pair in 32, and a shuffle
// fetches the one that it needs. That is few enough registers to load before the multiplication.
template <class T, int N>
struct ColumnValues {
  Pack<T, 2> pairs[(N + 63) / 64];

  __device__ void load(const T* values, long long stride, int first, int n) {
#pragma unroll
    for (int i = 0; i < (N + 63) / 64 * 2; ++i) {
      int column = first + i / 2 * 64 + threadIdx.x % 32 * 2 + i % 2;
      pairs[i / 2].items[i % 2] = values[min(column, n - 1) * stride];
    }
  }

  // Replace each sum with `combine(sum, its column's value)`.
  template <class Combine>
  __device__ void apply(WarpgroupSums<N>& sums, Combine combine) const {
#pragma unroll
    for (int i = 0; i < N / 2; i += 4) {
      Pack<T, 2> pair = pairs[i / 32];
      unsigned* words = reinterpret_cast<unsigned*>(&pair);
#pragma unroll
      for (int word = 0; word < sizeof(pair) / 4; ++word) {
        words[word] = __shfl_sync(0xffffffffu, words[word], i % 32 + threadIdx.x % 4);
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i + j] = combine(sums[i + j], pair[j % 2]);
    }
  }
};

// Where the result goes. Without `by_tma` the map is not used: TMA cannot address every matrix.
template <class T>
struct Destination {
  gemm::Matrices<T> out;
  const TensorMap& map;
  int m, n;
  bool by_tma;
};

// Store this thread's values of one row: `value(i)` and `value(i + 1)`, for every fourth i from
// `first` on. `line` has room for `columns`. If it is made of aligned packs, neighbouring lanes
// trade a pair each, and store four values at once.
template <class Sums, class T, class Value>
__device__ void store_row(T* line, int columns, bool packed, int first, Value value) {
  bool odd = threadIdx.x % 2;
  if (packed) {
#pragma unroll
    for (int i = first; i < Sums::COUNT; i += 8) {
      Pack<T, 4> four;
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        T left = value(i + j), right = value(i + 4 + j);
        T traded = __shfl_xor_sync(0xffffffffu, odd ? left : right, 1);
        four.items[j] = odd ? traded : left;
        four.items[2 + j] = odd ? right : traded;
      }
      int column = i / 8 * 16 + odd * 8 + threadIdx.x % 4 / 2 * 4;
      if (column < columns) four.store(line + column);
    }
  } else {
    line += Sums::column(0);
    columns -= Sums::column(0);
#pragma unroll
    for (int i = first; i < Sums::COUNT; i += 4) {
      if (i / 4 * 8 < columns) line[i / 4 * 8] = value(i);
      if (i / 4 * 8 + 1 < columns) line[i / 4 * 8 + 1] = value(i + 1);
    }
  }
}

// Store `value(i)` for each of this thread's sums.
template <class Block, class T, class Value>
__device__ void store(Block& block, const Job& job, const Destination<T>& to, Value value) {
  using Sums = typename Block::Sums;
  if constexpr (sizeof(T) == 4) {  // four lanes fill whole sectors, so these need no staging
#pragma unroll
    for (int half = 0; half < 4; half += 2) {
      int row = job.row + block.first_row + Sums::row(half);
      T* line = to.out.data + job.out_batch * to.out.batch_stride + row * to.out.row_stride;
      int columns = row < job.row_end ? to.n - job.column : 0;
      store_row<Sums>(line + job.column, columns, to.by_tma && to.n % 4 == 0, half, value);
    }
  } else {
    constexpr int COLUMNS = 2 * Sums::COUNT, WIDTH = Parcel<T>::COLUMNS;
    int row = job.row + block.first_row + threadIdx.x / 32 % 4 * 16;
    // TMA stops at the matrix's edge, but knows nothing of a group's.
    bool by_tma = to.by_tma && (row + 16 <= job.row_end || job.row_end == to.m);
#pragma unroll
    for (int next = 0; next < COLUMNS; next += WIDTH) {
      // Where parcels do not divide the tile, the last one repeats some columns of the one before.
      int first = min(next, COLUMNS - WIDTH), column = job.column + first;
      block.outbox.take().fill([&](int i) { return value(first / 2 + i); });
      if (by_tma) {
        block.outbox.send(to.map, column, row, job.out_batch);
      } else {
        block.outbox.carry(to.out.at(job.out_batch, row, column), to.out.row_stride,
                           job.row_end - row, to.n - column);
      }
    }
  }
}

}  // namespace hopper
