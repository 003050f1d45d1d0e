// One block of the library's Hopper GEMMs: a producer that loads tiles, and consumer warpgroups
// that multiply them, 64 rows each. The kernels that use it differ in their schedule,
// which deals out the jobs, and in what a consumer does with one.
#pragma once

#include <hpclab/dependent_launch.cuh>
#include <hpclab/outbox.cuh>
#include <hpclab/pipeline.cuh>
#include <hpclab/wgmma.cuh>

namespace hopper {

using namespace hpclab;

// A block's tile is ROWS x COLUMNS. In a cluster of CLUSTER_ROWS blocks, one above the other, they
// share B's tiles; in one of CLUSTER_COLUMNS, side by side, they share A's.
template <int ROWS_, int COLUMNS_, int CLUSTER_ROWS_, int CLUSTER_COLUMNS_, int STAGES_, int SLOTS_>
struct Tiling {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, STAGES = STAGES_, SLOTS = SLOTS_;
  static constexpr int CLUSTER_ROWS = CLUSTER_ROWS_, CLUSTER_COLUMNS = CLUSTER_COLUMNS_;
  static constexpr int CLUSTER = CLUSTER_ROWS * CLUSTER_COLUMNS;
  static constexpr int CONSUMERS = ROWS / 64, THREADS = (CONSUMERS + 1) * WARPGROUP;
  static_assert(CLUSTER_ROWS == 1 || CLUSTER_COLUMNS == 1, "a cluster is a row or a column");

  // This block's first row and column in the tile of its cluster.
  static __device__ int row_in_cluster() { return CLUSTER_ROWS > 1 ? cluster_rank() * ROWS : 0; }
  static __device__ int column_in_cluster() {
    return CLUSTER_COLUMNS > 1 ? cluster_rank() * COLUMNS : 0;
  }
};

// One tile of the result, over a range of K.
struct Job {
  int a_batch, b_batch, out_batch;
  int row, column;
  int row_end;  // rows from here on belong to nobody, or to another job
  int k_begin, k_end;
};

template <class Tiles, class A, class B, Major A_MAJOR, Major B_MAJOR, class Out>
struct Block {
  struct Stage {
    OperandTile<A, Tiles::ROWS, A_MAJOR> a;
    OperandTile<B, Tiles::COLUMNS, B_MAJOR> b;
  };
  using Ring = Pipeline<Stage, Tiles::STAGES, Tiles::CLUSTER>;
  using Sums = WarpgroupSums<Tiles::COLUMNS, typename SumOf<A>::type>;
  static constexpr int K = 128 / sizeof(A);

  Ring ring;
  Outbox<Out, Tiles::SLOTS> outbox;
  int first_row;  // this consumer's, in the tile

  // Run every job that `schedule.next(job)` gives. The consumers call `consume(block, job)`, which
  // must acquire and release a stage for each K of the job's range.
  //
  // A kernel that is `beside` the one before it makes another part of the same result. It needs
  // nothing from that one, and so goes to work on each SM that falls idle.
  template <class Schedule, class Consume>
  static __device__ void run(const TensorMap& a, const TensorMap& b, Schedule schedule,
                             Consume consume, bool beside = false) {
    auto load = [&](Ring& ring, Schedule& jobs) { produce(ring, a, b, jobs); };
    run_with(load, a, b, schedule, consume, beside);
  }

  // The same with a producer of the caller's own, `load(ring, schedule)`.
  template <class Load, class Schedule, class Consume>
  static __device__ void run_with(Load load, const TensorMap& a, const TensorMap& b,
                                  Schedule schedule, Consume consume, bool beside) {
    // hpclab/ops/gemm/hopper_tiling.py sizes this: the stages, the parcels, then the barriers.
    extern __shared__ __align__(1024) unsigned char shared[];
    constexpr int WARPS = 4 * Tiles::CONSUMERS, PARCEL = sizeof(Parcel<half>);
    unsigned char* parcels = shared + Tiles::STAGES * sizeof(Stage);
    unsigned char* barriers = parcels + WARPS * Tiles::SLOTS * PARCEL;
    Ring ring{reinterpret_cast<Stage*>(shared),
              *reinterpret_cast<typename Ring::Barriers*>(barriers)};

    if (threadIdx.x == WARPS * 32) {
      a.prefetch();
      b.prefetch();
    }
    ring.init(WARPS);
    if (!beside) wait_for_previous_kernel();
    let_next_kernel_start();  // not sooner: a kernel beside this one relies on that wait

    // One consumer has all the registers that a thread can address, without asking.
    int warpgroup = warpgroup_index();
    if (warpgroup == Tiles::CONSUMERS) {
      if constexpr (Tiles::CONSUMERS > 1) shrink_registers<Tiles::CONSUMERS == 2 ? 40 : 32>();
      if (threadIdx.x == WARPS * 32) load(ring, schedule);
    } else {
      if constexpr (Tiles::CONSUMERS > 1) grow_registers<Tiles::CONSUMERS == 2 ? 232 : 160>();
      auto* own =
          reinterpret_cast<Parcel<Out>*>(parcels + threadIdx.x / 32 * Tiles::SLOTS * PARCEL);
      Block block{ring, {own}, warpgroup * 64};
      for (Job job; schedule.next(job);) {
        if (job.row + block.first_row < job.row_end) {
          consume(block, job);
        } else {
          block.sit_out(job);
        }
      }
      block.outbox.close();
      // Whatever comes next waits for this kernel alone, which therefore must end last.
      if (beside && blockIdx.x == 0) wait_for_previous_kernel();
    }
  }

  template <class Schedule>
  static __device__ void produce(Ring& ring, const TensorMap& a, const TensorMap& b,
                                 Schedule& schedule) {
    int rank = Tiles::CLUSTER > 1 ? cluster_rank() : 0;
    for (Job job; schedule.next(job);) {
      for (int k = job.k_begin; k < job.k_end; k += K) {
        ring.produce([&](Stage& stage, Mbarrier& full) {
          stage.a.template load<Tiles::CLUSTER_COLUMNS>(a, full, job.row, k, job.a_batch, rank);
          stage.b.template load<Tiles::CLUSTER_ROWS>(b, full, job.column, k, job.b_batch, rank);
        });
      }
    }
    ring.drain();
  }

  // This consumer's rows of the job's product. One batch of wgmmas is always left running, so the
  // Tensor Cores have work while the warps wait for the next stage. `prepare(stage, k)` sees each
  // stage first.
  template <class Prepare>
  __device__ void multiply(const Job& job, Sums& sums, Prepare prepare) {
    sums = {};
    int running = -1;
    for (int k = job.k_begin; k < job.k_end; k += K) {
      int stage = ring.acquire();
      prepare(ring.stages[stage], k);
      wgmma_begin(sums);
      wgmma(sums, ring.stages[stage].a, first_row, ring.stages[stage].b, 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (running >= 0) ring.release(running);
      running = stage;
    }
    wgmma_wait(sums);
    if (running >= 0) ring.release(running);
  }

  __device__ void multiply(const Job& job, Sums& sums) {
    multiply(job, sums, [](Stage&, int) {});
  }

  // A consumer whose rows all lie past the edge leaves the Tensor Cores to the others.
  __device__ void sit_out(const Job& job) {
    for (int k = job.k_begin; k < job.k_end; k += K) {
      int stage = ring.acquire();
      __syncwarp();  // every lane has seen this phase before the next can begin
      ring.release(stage);
    }
  }
};

}  // namespace hopper
