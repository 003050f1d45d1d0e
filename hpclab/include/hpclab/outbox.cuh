// A warp's way out for 16-bit results: from wgmma's registers into shared memory by stmatrix, and
// from there by TMA, while the warp goes on to its next tile.
#pragma once

#include <hpclab/pack.cuh>
#include <hpclab/tma.cuh>

namespace hpclab {

// The warp's 16 rows by 64 columns, in TMA's 128-byte swizzle.
template <class T>
struct alignas(1024) Parcel {
  static constexpr int ROWS = 16, COLUMNS = 64;

  T items[ROWS * COLUMNS];

  __device__ T* at(int row, int column) { return &items[row * COLUMNS + (column ^ row % 8 * 8)]; }

  // Round and write the values. `value(i)` is this thread's i-th, in the order of an accumulator.
  // One stmatrix writes four 8x8 matrices, and each lane names one row.
  template <class Value>
  __device__ void fill(Value value) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int column = 0; column < COLUMNS; column += 16) {
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = value(column / 2 + i);
      uint4 pairs = Pack<T, 8>::round(values).bits();
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       shared_address(at(lane % 16, column + lane / 16 * 8))),
                   "r"(pairs.x), "r"(pairs.y), "r"(pairs.z), "r"(pairs.w)
                   : "memory");
    }
  }
};

// A ring of SLOTS parcels that belong to one warp, so no barrier wider than the warp is needed.
// The whole warp makes each call.
template <class T, int SLOTS>
struct Outbox {
  Parcel<T>* parcels;
  int slot = 0;

  // The next parcel, once TMA has read what it held before.
  __device__ Parcel<T>& take() {
    if (threadIdx.x % 32 == 0) wait_for_store_reads<SLOTS - 1>();
    __syncwarp();
    return parcels[slot];
  }

  // Start to store that parcel.
  __device__ void send(const TensorMap& map, int column, int row, int batch) {
    publish_shared_writes();
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      store_box(map, &parcels[slot], column, row, batch);
      commit_stores();
    }
    slot = (slot + 1) % SLOTS;
  }

  // The same by any TMA store, which `store(parcel)` starts.
  template <class Store>
  __device__ void send(Store store) {
    publish_shared_writes();
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      store(&parcels[slot]);
      commit_stores();
    }
    slot = (slot + 1) % SLOTS;
  }

  // Or store its first rows and columns by ordinary instructions, where TMA cannot.
  __device__ void carry(T* to, long long row_stride, int rows, int columns) {
    __syncwarp();
    for (int row = 0; row < min(rows, Parcel<T>::ROWS); ++row) {
      for (int column = threadIdx.x % 32; column < min(columns, Parcel<T>::COLUMNS); column += 32) {
        to[row * row_stride + column] = *parcels[slot].at(row, column);
      }
    }
  }

  // Before the block ends, and its shared memory with it.
  __device__ void close() {
    if (threadIdx.x % 32 == 0) wait_for_store_reads<0>();
  }
};

}  // namespace hpclab
