// A block has 16 barriers, and `__syncthreads` is number 0. The others can join some of its warps.
#pragma once

namespace hpclab {

// Wait until `threads` threads, in whole warps, have come to barrier `id` by either call.
__device__ inline void barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Count as having come, and go on.
__device__ inline void barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

}  // namespace hpclab
