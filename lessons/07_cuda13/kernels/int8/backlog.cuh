// Sums that wait in spare registers, and are stored while the next tile is multiplied.
#pragma once

#include "../gemm/finish.cuh"

namespace hopper {

// A thread's sums lie in two rows of a tile, and it has the registers to keep one of them.
// Whole warps make each call. The result's rows must be made of aligned packs.
template <int COLUMNS>
struct Backlog {
  static constexpr int WIDTH = 32, PIECES = COLUMNS / WIDTH;
  static_assert(COLUMNS % WIDTH == 0, "a row must be made of whole pieces");

  int items[COLUMNS / 4] = {};
  int* line = nullptr;  // the kept row, in the result
  int columns = 0;      // that it has room for
  int stored = PIECES;  // the pieces that have left

  // In place of `store`: store the upper row of these sums, and keep the lower.
  __device__ void take(const WarpgroupSums<COLUMNS, int>& sums, const Job& job, int first_row,
                       const Destination<int>& to) {
    using Sums = WarpgroupSums<COLUMNS, int>;
    store_the_rest();  // a short K leaves some over
    int row = job.row + first_row + Sums::row(0), room = to.n - job.column;
    int* upper = to.out.at(job.out_batch, row, 0) + job.column;
    store_row<Sums>(upper, row < job.row_end ? room : 0, true, 0, [&](int i) { return sums[i]; });
    line = upper + 8 * to.out.row_stride;
    columns = row + 8 < job.row_end ? room : 0;
    stored = 0;
    // Of every four sums, the last two are the lower row's.
#pragma unroll
    for (int i = 0; i < COLUMNS / 4; ++i) items[i] = sums[i / 2 * 4 + 2 + i % 2];
  }

  // Registers cannot be indexed at run time, so each piece has its own instructions.
  __device__ void store_next() {
    if (stored == PIECES) return;
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) {
      if (piece == stored) store_piece(piece);
    }
    ++stored;
  }

  __device__ void store_the_rest() {
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) {
      if (piece >= stored) store_piece(piece);
    }
    stored = PIECES;
  }

  // `store_row` takes a piece for a narrow tile, and asks for the first two of every four sums.
  __device__ void store_piece(int piece) {
    int first = piece * WIDTH;
    store_row<WarpgroupSums<WIDTH, int>>(line + first, columns - first, true, 0, [&](int i) {
      return items[first / 4 + i / 4 * 2 + i % 2];
    });
  }
};

// A schedule that empties the backlog when it runs out of jobs. The producer's is always empty.
template <class Schedule, int COLUMNS>
struct ThenStore {
  Schedule schedule;
  Backlog<COLUMNS>& backlog;

  __device__ bool next(Job& job) {
    if (schedule.next(job)) return true;
    backlog.store_the_rest();
    return false;
  }
};

}  // namespace hopper
