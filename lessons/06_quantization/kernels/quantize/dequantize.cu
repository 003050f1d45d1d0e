// Dequantizing: (code - zero point) * scale in float32, rounded to Y.
//
// Block: TEAM threads take a piece, PACKS packs of N each. Grid: a team for each piece.
#include "pieces.cuh"
#include "scaling.cuh"

template <class Format, class S, class Y, int N, int TEAM, int PACKS>
__global__ void __launch_bounds__(BLOCK_OF<TEAM>)
    dequantize(void* values, Cuts cuts, Scales<S> scales, Y* y) {
  Piece<N, TEAM> piece(cuts, blockIdx.x);
  if (!piece.exists) return;
  auto* from = code_at<Format>(values, piece.row * cuts.width + piece.col);
  Codes<N, Format::BITS> held[PACKS];
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    if (piece.has(p)) held[p] = held[p].load(code_at<Format>(from, p * piece.STEP));
  }

  auto scaler = scales.template load<Format>(piece.scale);
  y += piece.row * cuts.width + piece.col;
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    if (piece.has(p)) {
      float out[N];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        out[i] = Format::decode(held[p].items, i, scaler.zero) * scaler.scale;
      }
      Pack<Y, N>::round(out).store(y + p * piece.STEP);
    }
  }
}
