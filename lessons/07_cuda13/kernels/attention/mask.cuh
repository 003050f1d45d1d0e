// The mask on a warpgroup's scores. A thread has a part of two rows, eight apart.
#pragma once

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

}  // namespace attention
