// How a matrix is shared out. A row is cut into groups that have a scale each, a group is cut into
// pieces that fit in registers, and a team of threads takes each piece.
// hpclab/ops/quantization/pieces.py fills `Cuts` on the host.
#pragma once

#include <hpclab/layout.cuh>

#include "../../../02_reduction/kernels/norm/rows.cuh"

struct Cuts {
  Shape<3> counts;  // of rows, of groups in a row, and of pieces in a group
  long long pieces;
  long long width, group_length, piece_length;
  long long scale_step;  // 0 if all groups share one scale
};

// One thread's view of its team's piece.
template <int N, int TEAM>
struct Piece {
  static constexpr int STEP = TEAM * N;  // from one of its packs to the next

  long long index, row, col, scale;
  int left;  // elements from `col` to the end of the piece
  bool exists, leads;

  __device__ Piece(const Cuts& cuts, unsigned block) {
    index = (long long)block * (BLOCK_OF<TEAM> / TEAM) + threadIdx.x / TEAM;
    exists = TEAM > WARP || index < cuts.pieces;  // a team without one still joins the shuffles
    leads = exists && threadIdx.x % TEAM == 0;
    Position<3> position = cuts.counts.position(index);
    row = position.at[0];
    scale = (row * cuts.counts.sizes[1].value + position.at[1]) * cuts.scale_step;
    long long group = position.at[1] * cuts.group_length;
    long long begin = group + position.at[2] * cuts.piece_length;
    long long end = min(min(begin + cuts.piece_length, group + cuts.group_length), cuts.width);
    col = begin + threadIdx.x % TEAM * N;
    left = exists ? max(end - col, 0LL) : 0;
  }

  __device__ bool has(int pack) const { return pack * STEP < left; }
};

// A matrix whose rows are contiguous. The stride is in elements.
template <class T>
struct Rows {
  using Element = T;

  const T* first;
  long long stride;

  // Packs past the end of the piece are zeros, which every range covers anyway.
  template <int N, int TEAM, int PACKS>
  __device__ void load(const Piece<N, TEAM>& piece, Pack<T, N> (&packs)[PACKS]) const {
    const T* from = first + piece.row * stride + piece.col;
#pragma unroll
    for (int p = 0; p < PACKS; ++p) {
      packs[p] = {};
      if (piece.has(p)) packs[p] = Pack<T, N>::load(from + p * piece.STEP);
    }
  }
};
