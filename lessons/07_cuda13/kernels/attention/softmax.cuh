// An online softmax that seldom looks for a maximum. `scores[i]` is in a thread's row `i / 2 % 2`.
//
// Weights are taken relative to a reference, and any will do that keeps them in range. The first
// tile's maximum nearly always serves for the rest. So `guess` weighs with it unchecked, and
// `settle` looks at the weights' sum, which is needed anyway. If that is too large, the scores are
// still there: the reference moves to their maximum, and they are weighed again.
#pragma once

#include <hpclab/online_softmax.cuh>
#include <hpclab/reduce.cuh>
#include <hpclab/wgmma.cuh>

namespace attention {

using namespace hpclab;

template <class T, int KEYS>
struct GuessingSoftmax {
  using Scores = WarpgroupSums<KEYS>;
  using Weights = RegisterOperand<T, KEYS>;

  static constexpr float LIMIT = 8192.0f;  // of a thread's weights in a row: float16 holds each
  static constexpr float FAR = 256.0f;     // a larger offset's rounding error would show

  float factor;        // the scale times log2(e), and positive
  float reference[2];  // a score. It stays finite, so -inf gets a weight of 0
  float offset[2];     // reference * factor. If that is FAR it is -inf, and every guess fails
  float total[2];      // of this thread's weights in earlier tiles
  float added[2];      // and in this one

  // A row's first tile.
  __device__ void begin(Scores& scores, Weights& weights) {
#pragma unroll
    for (int r = 0; r < 2; ++r) reference[r] = fmaxf(largest(scores, r), -LARGEST_FLOAT);
    weigh_safely(scores, weights);
    total[0] = added[0], total[1] = added[1];
  }

  // The slices from BEGIN up to END of a later tile.
  template <int BEGIN = 0, int END = Weights::SLICES>
  __device__ void guess(const Scores& scores, Weights& weights) {
#pragma unroll
    for (int i = 8 * BEGIN; i < 8 * END; i += 2) {
      int r = i / 2 % 2;
      float a = exp2_approx(fmaf(scores[i], factor, -offset[r]));
      float b = exp2_approx(fmaf(scores[i + 1], factor, -offset[r]));
      added[r] = (i < 4 ? a : added[r] + a) + b;
      weights.slices[i / 8][i / 2 % 4] = Pack<T, 2>::round({a, b}).bits();
    }
  }

  // Keep the next wait for the products behind the guesses so far. ptxas would lift a plain wait
  // above them. It cannot lift one across a branch that needs their result.
  __device__ void wait_behind_guess() const {
    if (any_failed()) wgmma_wait<0>();
  }

  // After the tile's last guess, while no product adds to `sums`. Only a row that failed moves, so
  // its bits do not depend on the rows beside it.
  template <int SIZE>
  __device__ void settle(Scores& scores, Weights& weights, WarpgroupSums<SIZE>& sums) {
    if (any_failed()) {
      float shrink[2];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        float old = reference[r], top = fmaxf(old, largest(scores, r));
        unsigned row_lanes = 0xfu << threadIdx.x % WARP / 4 * 4;
        if (__ballot_sync(ALL_LANES, failed(r)) & row_lanes) reference[r] = top;
        shrink[r] = exp2_approx((old - reference[r]) * factor);
        total[r] *= shrink[r];
      }
#pragma unroll
      for (int i = 0; i < sums.COUNT; ++i) sums[i] *= shrink[i / 2 % 2];
      weigh_safely(scores, weights);
    }
    total[0] += added[0], total[1] += added[1];
  }

  // After the last tile: what each row's sums are multiplied by. A row without weight stays zero.
  __device__ void finish(float (&share)[2]) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      total[r] = warp_reduce<4>(total[r], Add{});
      share[r] = total[r] == 0.0f ? 0.0f : reciprocal_approx(total[r]);
    }
  }

 private:
  __device__ bool failed(int r) const { return !(added[r] <= LIMIT); }
  __device__ bool any_failed() const { return __any_sync(ALL_LANES, failed(0) || failed(1)); }

  static __device__ float largest(const Scores& scores, int r) {
    float even = scores[2 * r], odd = scores[2 * r + 1];
#pragma unroll
    for (int i = 2 * r + 4; i < scores.COUNT; i += 4) {
      even = fmaxf(even, scores[i]), odd = fmaxf(odd, scores[i + 1]);
    }
    return warp_reduce<4>(fmaxf(even, odd), Max{});  // four lanes share a row
  }

  // With a new reference. A far one is subtracted from the scores before they are scaled.
  __device__ void weigh_safely(Scores& scores, Weights& weights) {
    bool far[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      far[r] = fabsf(reference[r] * factor) > FAR;
      offset[r] = far[r] ? 0.0f : reference[r] * factor;
    }
    if (__any_sync(ALL_LANES, far[0] || far[1])) {
      float taken[2] = {far[0] ? reference[0] : 0.0f, far[1] ? reference[1] : 0.0f};
#pragma unroll
      for (int i = 0; i < scores.COUNT; ++i) scores[i] -= taken[i / 2 % 2];
    }
    guess(scores, weights);
#pragma unroll
    for (int r = 0; r < 2; ++r) offset[r] = far[r] ? __int_as_float(0xff800000) : offset[r];
  }
};

}  // namespace attention
