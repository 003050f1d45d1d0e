// Lesson 05's online softmax, on a warpgroup's 64 rows. A thread has a part of two of them.
//
// Weights are taken relative to a reference, which moves only when a score passes it by a wide
// margin. The weighted sums must then follow, but wgmma may still be adding to them. So `weigh`
// only notes by how much they must shrink, and `rescale` does it later.
#pragma once

#include <hpclab/online_softmax.cuh>
#include <hpclab/reduce.cuh>
#include <hpclab/wgmma.cuh>

namespace attention {

using namespace hpclab;

// Scores become -inf from column `ends.x` on in a thread's first row, and `ends.y` in its second.
template <int N>
__device__ inline void hide_from(WarpgroupSums<N>& scores, int2 ends) {
  ends.x -= scores.column(0), ends.y -= scores.column(0);
#pragma unroll
  for (int i = 0; i < scores.COUNT; ++i) {
    if (i / 4 * 8 + i % 2 >= (i / 2 % 2 ? ends.y : ends.x)) scores[i] = __int_as_float(0xff800000);
  }
}

struct Softmax {
  static constexpr float MARGIN = 8.0f;  // weights stay below 2^8, far from float16's limit
  static constexpr float FAR = 256.0f;   // a larger exponent's rounding error would show

  float factor;                                           // the scale times log2(e), and positive
  float reference[2] = {-LARGEST_FLOAT, -LARGEST_FLOAT};  // finite, so -inf gets a weight of 0
  float total[2] = {};                                    // of this thread's weights
  float shrink[2] = {};
  bool moved = false;

  // Turn scores into weights. `scores[i]` is in row `i / 2 % 2`.
  template <int N>
  __device__ void weigh(WarpgroupSums<N>& scores) {
    float largest[4], offset[2];
#pragma unroll
    for (int i = 0; i < scores.COUNT; ++i) {
      largest[i % 4] = i < 4 ? scores[i] : fmaxf(largest[i % 4], scores[i]);
    }
    bool passed = false;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      largest[r] = fmaxf(largest[2 * r], largest[2 * r + 1]);
      offset[r] = reference[r] * factor;
      passed |= passes(largest[r], r) | is_far(r);
    }
    moved = __any_sync(ALL_LANES, passed);
    if (moved) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        move(warp_reduce<4>(largest[r], Max{}), r);
        offset[r] = is_far(r) ? 0.0f : reference[r] * factor;
      }
      if (__any_sync(ALL_LANES, is_far(0) | is_far(1))) subtract_far_references(scores);
    }
#pragma unroll
    for (int i = 0; i < scores.COUNT; ++i) {
      scores[i] = exp2_approx(fmaf(scores[i], factor, -offset[i / 2 % 2]));
      total[i / 2 % 2] += scores[i];
    }
  }

  // Between a `weigh` and the product that takes its weights.
  template <int SIZE>
  __device__ void rescale(WarpgroupSums<SIZE>& sums) const {
    if (!moved) return;
#pragma unroll
    for (int i = 0; i < sums.COUNT; ++i) sums[i] *= shrink[i / 2 % 2];
  }

  // The same, while the product before is still running. ptxas would lift a plain wait above the
  // exponentials, and nothing would overlap. It lifts nothing across a branch.
  template <int SIZE>
  __device__ void wait_and_rescale(WarpgroupSums<SIZE>& sums) const {
    if (moved) {
      wgmma_wait(sums);
      rescale(sums);
    }
    wgmma_wait(sums);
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
  __device__ bool passes(float score, int r) const {
    return (score - reference[r]) * factor > MARGIN;
  }

  __device__ bool is_far(int r) const { return fabsf(reference[r] * factor) > FAR; }

  // Each row decides for itself, so its bits do not depend on the rows beside it.
  __device__ void move(float largest, int r) {
    float old = reference[r];
    if (passes(largest, r)) reference[r] = largest;
    shrink[r] = exp2_approx((old - reference[r]) * factor);
    total[r] *= shrink[r];
  }

  template <int N>
  __device__ void subtract_far_references(WarpgroupSums<N>& scores) const {
    float taken[2] = {is_far(0) ? reference[0] : 0.0f, is_far(1) ? reference[1] : 0.0f};
#pragma unroll
    for (int i = 0; i < scores.COUNT; ++i) scores[i] -= taken[i / 2 % 2];
  }
};

}  // namespace attention
