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

// hpclab/ops/convolution/hopper_windows.py fills it.
template <class T>
struct Layer {
  const T* bias;  // or null
  int pixels, filters;
  int stages;       // for each tile, with the residual's
  int first_loads;  // of a block's tiles, so many load filters: see `load_operands`
  int has_residual, keeps_before;
  int beside;  // see `Block::run`
};

// The tiles that are in work together cover all filters, and so share their pixels in L2.
template <class Tiles>
struct AlongTheFilters {
  int pixels, filters, stages;
  unsigned index = blockIdx.x / Tiles::CLUSTER;

  __device__ bool next(Job& job) {
    constexpr int HEIGHT = Tiles::ROWS * Tiles::CLUSTER_ROWS;
    constexpr int WIDTH = Tiles::COLUMNS * Tiles::CLUSTER_COLUMNS;
    unsigned across = (filters + WIDTH - 1) / WIDTH;
    int row = index / across * HEIGHT, column = index % across * WIDTH;
    job.row = row + Tiles::row_in_cluster();
    job.column = column + Tiles::column_in_cluster();
    job.row_end = pixels;
    job.k_begin = 0;
    job.k_end = stages * CHUNK;
    index += gridDim.x / Tiles::CLUSTER;
    return row < pixels;
  }
};

// If a lap of the ring is whole tiles, and all of a block's tiles have the same filters, then each
// stage still holds the filters that it needs. Such tiles go without `with_filters`.
template <class Tiles, class Worker>
__device__ void load_operands(typename Worker::Ring& ring, const TensorMap& images,
                              const TensorMap& filters, const Walk& walk, const Job& job,
                              bool with_filters) {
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
        auto load = [&](typename Worker::Stage& stage, Mbarrier& full) {
          void* to = stage.a.items + skipped * CHUNK;
          if constexpr (SHARERS > 1) {
            multicast_taps(to, images, full, (1 << SHARERS) - 1, channel, first, dx, dy);
          } else {
            load_taps(to, images, full, channel, first, dx, dy);
          }
          if (!with_filters) return;
          stage.b.template load<Tiles::CLUSTER_ROWS>(filters, full, job.column, channel, tap, rank);
        };
        ring.produce(load, with_filters ? sizeof(typename Worker::Stage) : Tiles::ROWS * 128);
      }
    }
  }
}

template <class Tiles, class Worker>
__device__ void load_residual(typename Worker::Ring& ring, const TensorMap& map, Window first,
                              int filter) {
  using Shape = Residual<Tiles>;
#pragma unroll
  for (int slab = 0; slab < Shape::SLABS; slab += Shape::EACH) {
    int count = min(Shape::EACH, Shape::SLABS - slab);
    auto load = [&](typename Worker::Stage& stage, Mbarrier& full) {
      for (int i = 0; i < count; ++i) {
        char* to = reinterpret_cast<char*>(&stage) + i * Shape::SLAB_BYTES;
        load_taps(to, map, full, filter + (slab + i) * 64, first, 0, 0);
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

template <class Tiles, class T, Major FILTERS_MAJOR, gemm::Activation ACTIVATION>
__global__ void __launch_bounds__(Tiles::THREADS, 1) __cluster_dims__(Tiles::CLUSTER, 1, 1)
    convolve_windows(const __grid_constant__ TensorMap images,
                     const __grid_constant__ TensorMap filters,
                     const __grid_constant__ TensorMap out,
                     const __grid_constant__ TensorMap before,
                     const __grid_constant__ TensorMap residual, const __grid_constant__ Walk walk,
                     Layer<T> layer) {
  using Worker = Block<Tiles, T, T, Major::K, FILTERS_MAJOR, T>;
  auto produce = [&](typename Worker::Ring& ring, AlongTheFilters<Tiles>& schedule) {
    Job job;
    for (int done = 0; schedule.next(job); ++done) {
      load_operands<Tiles, Worker>(ring, images, filters, walk, job, done < layer.first_loads);
      if (!layer.has_residual) continue;
      load_residual<Tiles, Worker>(ring, residual, walk.output(job.row), job.column);
    }
    ring.drain();
  };

  auto consume = [&](Worker& block, Job job) {
    ColumnValues<T, Tiles::COLUMNS> bias;
    if (layer.bias) bias.load(layer.bias, 1, job.column, layer.filters);
    if (layer.has_residual) job.k_end -= Residual<Tiles>::STAGES * CHUNK;

    typename Worker::Sums sums;
    block.multiply(job, sums);
    if (layer.has_residual) add_residual<Tiles, T>(block.ring, sums);
    if (layer.bias) bias.apply(sums, [](float sum, float value) { return sum + value; });

    // The results leave in im2col mode too, because a phase's pixels are not evenly spaced.
    int pixel = job.row + threadIdx.x / 32 * 16;
    Window first = walk.output(pixel);
    auto store = [&](const TensorMap& map, bool activated) {
#pragma unroll
      for (int column = 0; column < Tiles::COLUMNS; column += 64) {
        block.outbox.take().fill([&](int i) {
          float sum = sums[column / 2 + i];
          return activated ? gemm::Epilogue<T, ACTIVATION>::activate(sum) : sum;
        });
        block.outbox.send([&](void* from) { store_pixels(map, from, job.column + column, first); });
      }
    };
    if (pixel >= layer.pixels) return;
    if (ACTIVATION != gemm::Activation::NONE && layer.keeps_before) store(before, false);
    store(out, true);
  };
  AlongTheFilters<Tiles> schedule{layer.pixels, layer.filters, layer.stages};
  Worker::run_with(produce, images, filters, schedule, consume, layer.beside);
}

}  // namespace hopper
