// The weight gradient on Hopper: a GEMM of filters by taps' channels, whose K is the pixels.
//
// Both operands have a line for each pixel, so wgmma transposes both. One is the output's gradient
// as it lies. The other is 64 windows, and each of its slabs is one im2col copy: one tap's chunk of
// channels. The pixels are many and the tiles few, so K is split, and Out is then float.
//
// Block: a producer warpgroup, and a consumer for each 64 filters. Grid: at most a block an SM.
// Needs: sm_90a
#include "../gemm/finish.cuh"
#include "../gemm/schedule.cuh"
#include "walk.cuh"

namespace hopper {

// A row of `result` is a filter: its taps, each with whole chunks of channels.
template <class Tiles, class T, class Out>
__global__ void __launch_bounds__(Tiles::THREADS, 1)
    weight_gradient(const __grid_constant__ TensorMap gradient,
                    const __grid_constant__ TensorMap images, const __grid_constant__ TensorMap out,
                    gemm::Matrices<Out> result, const __grid_constant__ Walk walk,
                    gemm::Shape shape, Plan plan) {
  using Worker = Block<Tiles, T, T, Major::MN, Major::MN, Out>;
  constexpr int SLABS = Tiles::COLUMNS / CHUNK;

  auto produce = [&](typename Worker::Ring& ring, BatchSchedule<Tiles>& schedule) {
    for (Job job; schedule.next(job);) {
      int channels[SLABS];
      ushort2 taps[SLABS];
#pragma unroll
      for (int i = 0; i < SLABS; ++i) {
        unsigned slab = min(job.column / CHUNK + i, shape.n / CHUNK - 1), tap = slab / walk.chunks;
        channels[i] = slab % walk.chunks * CHUNK;
        taps[i].x = tap % walk.x.taps * walk.x.tap_step;
        taps[i].y = tap / walk.x.taps * walk.y.tap_step;
      }
#pragma unroll 1
      for (int pixel = job.k_begin; pixel < job.k_end; pixel += Worker::K) {
        Window first = walk.window(pixel);
        ring.produce([&](typename Worker::Stage& stage, Mbarrier& full) {
          stage.a.load(gradient, full, job.row, pixel, 0);
#pragma unroll
          for (int i = 0; i < SLABS; ++i) {
            T* to = stage.b.items + i * CHUNK * Worker::K;
            load_taps(to, images, full, channels[i], first, taps[i].x, taps[i].y);
          }
        });
      }
    }
  };

  auto consume = [&](Worker& block, const Job& job) {
    typename Worker::Sums sums;
    block.multiply(job, sums);
    Destination<Out> to{result, out, shape.m, shape.n, true};
    store(block, job, to, [&](int i) { return sums[i]; });
  };
  Worker::run_with(produce, gradient, images, BatchSchedule<Tiles>{shape, plan}, consume, false);
}

}  // namespace hopper
