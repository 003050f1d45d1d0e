// Hopper convolution for any window: step 1 with strides, padding, dilation and lesson 04's
// epilogue. It is the GEMM's block with another producer. A data gradient runs it on the same
// filters, which wgmma then transposes.
//
// A residual is as large as the result, so its loads must be in flight long before they are needed.
// The producer sends it through the ring, behind the tile's last stage of K.
//
// Block: a producer warpgroup, and a consumer for each 64 pixels. Grid: at most a block an SM.
// Needs: sm_90a
#include <hpclab/fragments.cuh>

#include "../gemm/finish.cuh"
#include "../gemm/schedule.cuh"
#include "walk.cuh"

namespace hopper {

// How many stages a tile of the residual takes, in slabs of 64 channels.
template <class Tiles>
struct Residual {
  static constexpr int SLABS = Tiles::COLUMNS / 64, SLAB_BYTES = Tiles::ROWS * 128;
  static constexpr int ROOM = (Tiles::ROWS + Tiles::COLUMNS) / Tiles::ROWS;
  static constexpr int STAGES = (SLABS + ROOM - 1) / ROOM;
  static constexpr int EACH = (SLABS + STAGES - 1) / STAGES;
};

template <class T>
struct Extras {
  const T* bias;  // or null
  int has_residual, keeps_before;
  int flat_in, flat_out;
};

template <class Tiles, class Worker>
__device__ void load_operands(typename Worker::Ring& ring, const TensorMap& images,
                              const TensorMap& filters, const Walk& walk, const Job& job,
                              bool flat) {
  constexpr int SHARERS = Tiles::CLUSTER_COLUMNS, OWN = Tiles::ROWS / SHARERS;
  int rank = Tiles::CLUSTER > 1 ? cluster_rank() : 0, skipped = SHARERS > 1 ? rank * OWN : 0;
  Window first = walk.window(job.row + skipped);
#pragma unroll 1
  for (int r = 0; r < walk.y.taps; ++r) {
#pragma unroll 1
    for (int s = 0; s < walk.x.taps; ++s) {
      int dx = s * walk.x.tap_step, dy = r * walk.y.tap_step;
      int tap = walk.first_weight + r * walk.y.weight_step + s * walk.x.weight_step;
#pragma unroll 1
      for (int channel = 0; channel < walk.chunks * CHUNK; channel += CHUNK) {
        ring.produce([&](typename Worker::Stage& stage, Mbarrier& full) {
          void* to = stage.a.items + skipped * CHUNK;
          if (flat) {
            stage.a.template load<SHARERS>(images, full, job.row, channel, 0, rank);
          } else if constexpr (SHARERS > 1) {
            multicast_taps(to, images, full, (1 << SHARERS) - 1, channel, first, dx, dy);
          } else {
            load_taps(to, images, full, channel, first, dx, dy);
          }
          stage.b.template load<Tiles::CLUSTER_ROWS>(filters, full, job.column, channel, tap, rank);
        });
      }
    }
  }
}

template <class Tiles, class Worker>
__device__ void load_residual(typename Worker::Ring& ring, const TensorMap& map, Window first,
                              const Job& job, bool flat) {
  using Shape = Residual<Tiles>;
#pragma unroll
  for (int slab = 0; slab < Shape::SLABS; slab += Shape::EACH) {
    int count = min(Shape::EACH, Shape::SLABS - slab);
    auto load = [&](typename Worker::Stage& stage, Mbarrier& full) {
      for (int i = 0; i < count; ++i) {
        char* to = reinterpret_cast<char*>(&stage) + i * Shape::SLAB_BYTES;
        if (flat)
          load_box(to, map, full, job.column + (slab + i) * 64, job.row, 0);
        else
          load_taps(to, map, full, job.column + (slab + i) * 64, first, 0, 0);
      }
    };
    ring.produce(load, count * Shape::SLAB_BYTES);
  }
}

// A warp's 16 rows of a slab are laid out as a parcel, and ldmatrix undoes what stmatrix would do.
template <class Tiles, class T, class Ring>
__device__ void add_residual(Ring& ring, WarpgroupSums<Tiles::COLUMNS>& sums) {
  using Shape = Residual<Tiles>;
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
  for (int first = 0; first < Shape::SLABS; first += Shape::EACH) {
    int stage = ring.acquire();
    auto* parcels = reinterpret_cast<Parcel<T>*>(&ring.stages[stage]) + warp;
#pragma unroll
    for (int column = 0; column < 64 * min(Shape::EACH, Shape::SLABS - first); column += 16) {
      Parcel<T>& parcel = parcels[column / 64 * (Tiles::ROWS / 16)];
      Pack<T, 8> values;
      load_matrices<false>(reinterpret_cast<unsigned (&)[4]>(values),
                           shared_address(parcel.at(lane % 16, column % 64 + lane / 16 * 8)));
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[first * 32 + column / 2 + i] += values[i];
    }
    __syncwarp();
    ring.release(stage);
  }
}

// `shape` is the product's: pixels by filters, over a K that includes the residual's stages.
template <class Tiles, class T, Major FILTERS_MAJOR, gemm::Activation ACTIVATION>
__global__ void __launch_bounds__(Tiles::THREADS, 1) __cluster_dims__(Tiles::CLUSTER, 1, 1)
    convolve_windows(const __grid_constant__ TensorMap images,
                     const __grid_constant__ TensorMap filters,
                     const __grid_constant__ TensorMap out,
                     const __grid_constant__ TensorMap before,
                     const __grid_constant__ TensorMap residual, const __grid_constant__ Walk walk,
                     Extras<T> extras, gemm::Shape shape, Plan plan) {
  using Worker = Block<Tiles, T, T, Major::K, FILTERS_MAJOR, T>;
  auto produce = [&](typename Worker::Ring& ring, BatchSchedule<Tiles>& schedule) {
    for (Job job; schedule.next(job);) {
      load_operands<Tiles, Worker>(ring, images, filters, walk, job, extras.flat_in);
      if (extras.has_residual)
        load_residual<Tiles, Worker>(ring, residual, walk.output(job.row), job, extras.flat_out);
    }
    ring.drain();
  };

  auto consume = [&](Worker& block, Job job) {
    ColumnValues<T, Tiles::COLUMNS> bias;
    if (extras.bias) bias.load(extras.bias, 1, job.column, shape.n);
    if (extras.has_residual) job.k_end -= Residual<Tiles>::STAGES * CHUNK;

    typename Worker::Sums sums;
    block.multiply(job, sums);
    if (extras.has_residual) add_residual<Tiles, T>(block.ring, sums);
    if (extras.bias) bias.apply(sums, [](float sum, float value) { return sum + value; });

    int pixel = job.row + threadIdx.x / 32 * 16;
    Window first = walk.output(pixel);
    auto store = [&](const TensorMap& map, bool activated) {
#pragma unroll
      for (int column = 0; column < Tiles::COLUMNS; column += 64) {
        block.outbox.take().fill([&](int i) {
          float sum = sums[column / 2 + i];
          return activated ? gemm::Epilogue<T, ACTIVATION>::activate(sum) : sum;
        });
        block.outbox.send([&](void* from) {
          if (extras.flat_out)
            store_box(map, from, job.column + column, pixel, 0);
          else
            store_pixels(map, from, job.column + column, first);
        });
      }
    };
    if (pixel >= shape.m) return;
    if (ACTIVATION > gemm::Activation::RELU && extras.keeps_before) {
      store(before, false);
    }
    store(out, true);
  };
  Worker::run_with(produce, images, filters, BatchSchedule<Tiles>{shape, plan}, consume,
                   plan.beside);
}

}  // namespace hopper
