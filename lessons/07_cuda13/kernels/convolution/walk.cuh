// Where a convolution's windows and taps lie, in the terms of TMA's im2col mode.
// hpclab/ops/convolution/hopper_walk.py fills the struct.
#pragma once

#include <hpclab/im2col.cuh>

#include "../../../04_convolution/kernels/problem.cuh"

namespace hopper {

using namespace hpclab;

constexpr int CHUNK = 64;  // channels: one swizzled line

// Along the rows, or down them. Output i has its window at `first + i * stride`, and the j-th tap
// lies `j * tap_step` into it. A transposed convolution takes only some of its filter's taps for
// each output, and in reverse: the j-th is `j * weight_step` from the first.
struct Sweep {
  int first, stride, taps, tap_step, weight_step;
};

struct Walk {
  conv::Box<3> outputs;  // [images, rows, columns]
  Sweep y, x;
  int first_weight;  // the first tap's place in a filter
  int chunks;        // of the input's channels

  __device__ Window output(int pixel) const {
    auto [image, row, column] = outputs.position(pixel).at;
    return {column, row, image};
  }

  __device__ Window window(int pixel) const {
    Window at = output(pixel);
    return {x.first + at.x * x.stride, y.first + at.y * y.stride, at.image};
  }
};

}  // namespace hopper
