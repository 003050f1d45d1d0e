// Quantizing, final: step 3 for any format, shape and length of group.
//
// A group that fits in registers takes one kernel and one read. A longer one, such as a whole
// tensor, is read twice: `measure` finds each piece's range, `fit` makes a group's scale of them,
// and `apply` encodes. With a scale from the caller, `apply` is all that runs. `Source` is `Rows`,
// or something that computes the values as it loads them.
//
// Block: TEAM threads hold a piece, PACKS packs of N each. Teams within a warp share a block.
// Grid: a team for each piece.
#pragma once

#include <hpclab/dependent_launch.cuh>

#include "pieces.cuh"
#include "scaling.cuh"

template <bool SYMMETRIC, int TEAM, class T, int N, int PACKS>
__device__ inline Range<SYMMETRIC> team_range(const Pack<T, N> (&held)[PACKS]) {
  __shared__ Range<SYMMETRIC> partials[WARP];
  Range<SYMMETRIC> range = {};
#pragma unroll
  for (int p = 0; p < PACKS; ++p) range.cover(held[p]);
  return team_sum<TEAM>(range, partials);
}

template <class Source, class Format, class S, bool SYMMETRIC, int N, int TEAM, int PACKS>
__global__ void __launch_bounds__(BLOCK_OF<TEAM>)
    quantize(Source source, Cuts cuts, void* values, Scales<S> scales) {
  Piece<N, TEAM> piece(cuts, blockIdx.x);
  Pack<typename Source::Element, N> held[PACKS];
  source.load(piece, held);

  auto scaler = Scaler<Format>::template fit<S>(team_range<SYMMETRIC, TEAM>(held));
  auto* to = code_at<Format>(values, piece.row * cuts.width + piece.col);
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    if (piece.has(p)) scaler.encode(held[p]).store(code_at<Format>(to, p * piece.STEP));
  }
  if (piece.leads) scales.store(piece.scale, scaler);
}

template <class Source, bool SYMMETRIC, int N, int TEAM, int PACKS>
__global__ void __launch_bounds__(BLOCK_OF<TEAM>)
    measure(Source source, Cuts cuts, Range<SYMMETRIC>* ranges) {
  let_next_kernel_start();
  Piece<N, TEAM> piece(cuts, blockIdx.x);
  Pack<typename Source::Element, N> held[PACKS];
  source.load(piece, held);
  auto range = team_range<SYMMETRIC, TEAM>(held);
  if (piece.leads) ranges[piece.index] = range;
}

// A block for each scale, which has `count` ranges.
template <class Format, class S, bool SYMMETRIC, int THREADS>
__global__ void __launch_bounds__(THREADS)
    fit(const Range<SYMMETRIC>* ranges, long long count, Scales<S> scales) {
  __shared__ Range<SYMMETRIC> partials[WARP];
  let_next_kernel_start();
  wait_for_previous_kernel();
  Range<SYMMETRIC> range = {};
#pragma unroll 8
  for (long long i = threadIdx.x; i < count; i += THREADS) {
    range = range + ranges[blockIdx.x * count + i];
  }
  range = block_reduce<THREADS>(range, Add{}, partials);
  if (threadIdx.x == 0) scales.store(blockIdx.x, Scaler<Format>::template fit<S>(range));
}

// It starts from the end, which `measure` left in the L2 cache. On Hopper it may overlap `fit`
// (lesson 07): the input was complete before `measure` began, so only the scales are waited for.
template <class Source, class Format, class S, int N, int TEAM, int PACKS>
__global__ void __launch_bounds__(BLOCK_OF<TEAM>)
    apply(Source source, Cuts cuts, void* values, Scales<S> scales) {
  Piece<N, TEAM> piece(cuts, gridDim.x - 1 - blockIdx.x);
  if (!piece.exists) return;
  Pack<typename Source::Element, N> held[PACKS];
  source.load(piece, held);

  wait_for_previous_kernel();
  auto scaler = scales.template load<Format>(piece.scale);
  auto* to = code_at<Format>(values, piece.row * cuts.width + piece.col);
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    if (piece.has(p)) scaler.encode_any(held[p]).store(code_at<Format>(to, p * piece.STEP));
  }
}
