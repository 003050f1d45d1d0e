// The Tensor Memory Accelerator: one thread asks it to copy a box of a tensor to or from shared
// memory. Coordinates count elements, the contiguous dimension first. What lies outside the tensor
// loads as zeros and is not stored. A box starts on a multiple of 128 bytes in shared memory, and a
// swizzled one on a multiple of its pattern's length: 1024 bytes for the 128-byte swizzle.
#pragma once

#include <hpclab/mbarrier.cuh>

namespace hpclab {

// What `hpclab.TensorMap` makes on the host. Take it as a `const __grid_constant__` parameter, so
// that the kernel can pass its address on without copying it.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];

  // Fetch the map itself, so that the first copy need not wait for it.
  __device__ void prefetch() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory");
  }
};

// Load a box. `landed` counts its bytes, all of them, even those outside the tensor.
__device__ inline void load_box(void* to, const TensorMap& map, Mbarrier& landed, int x, int y) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4}], [%2];" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&landed)), "r"(x), "r"(y)
      : "memory");
}

__device__ inline void load_box(void* to, const TensorMap& map, Mbarrier& landed, int x, int y,
                                int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&landed)), "r"(x), "r"(y), "r"(z)
      : "memory");
}

__device__ inline void load_box(void* to, const TensorMap& map, Mbarrier& landed, int x, int y,
                                int z, int w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&landed)), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}

// Contiguous bytes need no map. Their count and both addresses are multiples of 16.
__device__ inline void load_bytes(void* to, const void* from, int bytes, Mbarrier& landed) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(shared_address(&landed))
      : "memory");
}

// Read a box once, and deliver it to each block of the cluster whose bit is set in `ranks`. It
// lands at `to` in each of them, and counts on each one's own `landed`.
__device__ inline void multicast_box(void* to, const TensorMap& map, Mbarrier& landed,
                                     unsigned short ranks, int x, int y) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%4, %5}], [%2], %3;" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&landed)), "h"(ranks), "r"(x), "r"(y)
      : "memory");
}

__device__ inline void multicast_box(void* to, const TensorMap& map, Mbarrier& landed,
                                     unsigned short ranks, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%4, %5, %6}], [%2], %3;" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&landed)), "h"(ranks), "r"(x), "r"(y), "r"(z)
      : "memory");
}

// TMA and wgmma reach shared memory by another path than ordinary loads and stores. A thread that
// wrote what they will read calls this, and then passes a barrier with the thread that starts them.
__device__ inline void publish_shared_writes() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void store_box(const TensorMap& map, const void* from, int x, int y) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(&map),
      "r"(shared_address(from)), "r"(x), "r"(y)
      : "memory");
}

__device__ inline void store_box(const TensorMap& map, const void* from, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map),
      "r"(shared_address(from)), "r"(x), "r"(y), "r"(z)
      : "memory");
}

// A store that adds: each of `count` floats in shared memory goes to L2 as an atomic addition.
__device__ inline void add_floats(float* to, const float* from, int count) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(
                   __cvta_generic_to_global(to)),
               "r"(shared_address(from)), "r"(4 * count)
               : "memory");
}

__device__ inline void store_box(const TensorMap& map, const void* from, int x, int y, int z,
                                 int w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
      " [%0, {%2, %3, %4, %5}], [%1];" ::"l"(&map),
      "r"(shared_address(from)), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}

// Close a group of this thread's stores.
__device__ inline void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Wait until all but the newest PENDING groups have read their shared memory, which is then free.
template <int PENDING>
__device__ inline void wait_for_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

}  // namespace hpclab
