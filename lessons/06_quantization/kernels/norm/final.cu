// RMSNorm and quantizing, final: step 2 for any width, dtype and format, with or without a
// residual.
//
// The template's types are those of lesson 02's kernel, and so are the order of the sum and the
// rounding to H, so fusing changes no bit. With LANES, each LANES neighbouring packs are a group
// with a scale of its own. Without, a row has one.
//
// Block: TEAM threads hold a row, PACKS packs each. Teams within a warp share a block.
// Grid: a team for each row.
#include "../../../02_reduction/kernels/norm/final.cu"
#include "../quantize/final.cu"

template <class X, class R, class H, class W, class Format, bool ADD, int LANES, int N, int TEAM,
          int PACKS>
__global__ void __launch_bounds__(BLOCK_OF<TEAM>, LEAST_BLOCKS)
    rms_norm_quantize(Rows<X> x, Rows<R> residual, const W* __restrict__ weight, Cuts cuts,
                      void* values, float* __restrict__ scales, H* __restrict__ sum, float eps) {
  __shared__ float partials[WARP];
  Piece<N, TEAM> piece(cuts, blockIdx.x);
  long long at = piece.row * cuts.width + piece.col;
  int width = cuts.width, first = piece.col;

  Pack<H, N> held[PACKS];
  if constexpr (ADD) {
    Pack<X, N> loaded[PACKS];
    Pack<R, N> residuals[PACKS];
    x.load(piece, loaded);
    residual.load(piece, residuals);
#pragma unroll
    for (int p = 0; p < PACKS; ++p) {
      held[p] = add_packs<H>(loaded[p], residuals[p]);
      if (piece.has(p)) held[p].store(sum + at + p * piece.STEP);
    }
  } else {
    x.load(piece, held);
  }

  float squares = 0.0f;
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
#pragma unroll
    for (int i = 0; i < N; ++i) squares += held[p][i] * held[p][i];
  }
  float rstd = rsqrtf(team_sum<TEAM>(squares, partials) * (1.0f / width) + eps);
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    int col = first + p * piece.STEP;
    if (piece.has(p)) held[p] = normalize<false, H>(held[p], 0.0f, rstd, weight, weight, col);
  }

  auto* to = code_at<Format>(values, at);
  if constexpr (LANES == 0) {
    auto scaler = Scaler<Format>::template fit<float>(team_range<true, TEAM>(held));
#pragma unroll
    for (int p = 0; p < PACKS; ++p) {
      if (piece.has(p)) scaler.encode(held[p]).store(code_at<Format>(to, p * piece.STEP));
    }
    if (piece.leads) scales[piece.row] = scaler.scale;
  } else {
    constexpr int GROUP = LANES * N;
    scales += piece.row * ((width + GROUP - 1) / GROUP);
#pragma unroll
    for (int p = 0; p < PACKS; ++p) {
      Range<true> range = {};
      range.cover(held[p]);
      auto scaler = Scaler<Format>::template fit<float>(warp_reduce<LANES>(range, Add{}));
      if (piece.has(p)) {
        scaler.encode(held[p]).store(code_at<Format>(to, p * piece.STEP));
        if (threadIdx.x % LANES == 0) scales[(first + p * piece.STEP) / GROUP] = scaler.scale;
      }
    }
  }
}
