// TMA's im2col mode. A map made by `hpclab.TensorMap.im2col` knows where a convolution's windows
// lie in a batch of NHWC images. One copy walks through a run of windows, along the rows and on
// into the next images, and takes one tap's channels from each: a tile of lesson 04's matrix.
#pragma once

#include <hpclab/tma.cuh>

namespace hpclab {

// A window's top left pixel. With padding, it may lie outside its image.
struct Window {
  int x, y, image;
};

// Load the pixel at (`dx`, `dy`) in each window from `first` on. The offsets are below 256.
__device__ inline void load_taps(void* to, const TensorMap& map, Mbarrier& landed, int channel,
                                 Window first, unsigned short dx, unsigned short dy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&landed)), "r"(channel), "r"(first.x), "r"(first.y),
      "r"(first.image), "h"(dx), "h"(dy)
      : "memory");
}

// The same for each block of the cluster whose bit is set in `ranks`, as `multicast_box` does.
__device__ inline void multicast_taps(void* to, const TensorMap& map, Mbarrier& landed,
                                      unsigned short ranks, int channel, Window first,
                                      unsigned short dx, unsigned short dy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8}, %9;" ::"r"(
          shared_address(to)),
      "l"(&map), "r"(shared_address(&landed)), "r"(channel), "r"(first.x), "r"(first.y),
      "r"(first.image), "h"(dx), "h"(dy), "h"(ranks)
      : "memory");
}

// Store a run of pixels. The map's windows are single pixels, and have no padding.
__device__ inline void store_pixels(const TensorMap& map, const void* from, int channel,
                                    Window first) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group"
      " [%0, {%2, %3, %4, %5}], [%1];" ::"l"(&map),
      "r"(shared_address(from)), "r"(channel), "r"(first.x), "r"(first.y), "r"(first.image)
      : "memory");
}

}  // namespace hpclab
