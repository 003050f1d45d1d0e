// int8 GEMM, final: step 2 for any size, with lesson 06's scales and bias. Where Out is `int`, the
// sums leave as they are, and only then is there a backlog.
//
// Block: as in gemm/final.cu. Grid: at most a block an SM.
// Needs: sm_90a
#include "../gemm/schedule.cuh"
#include "backlog.cuh"

namespace hopper {

// a's scales are m x 1 and b's 1 x n. A stride of 0 makes one scale serve a tensor.
template <class Tiles, class Out, bool SCALED>
__global__ void __launch_bounds__(Tiles::THREADS, 1) __cluster_dims__(Tiles::CLUSTER, 1, 1)
    integers(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
             const __grid_constant__ TensorMap out_map, gemm::Matrices<Out> out,
             gemm::Matrices<const float> a_scales, gemm::Matrices<const float> b_scales,
             gemm::Matrices<const Out> bias, gemm::Shape shape, Plan plan) {
  using Worker = Block<Tiles, signed char, signed char, Major::K, Major::K, Out>;
  Backlog<Tiles::COLUMNS> backlog;
  ThenStore<BatchSchedule<Tiles>, Tiles::COLUMNS> jobs{{shape, plan}, backlog};
  Worker::run(a, b, jobs, [&](Worker& block, const Job& job) {
    Destination<Out> to{out, out_map, shape.m, shape.n, bool(plan.by_tma)};
    typename Worker::Sums sums;
    if constexpr (SCALED) {
      float row_scales[2];  // a thread's sums lie in two rows
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        int row = min(job.row + block.first_row + sums.row(2 * half), shape.m - 1);
        row_scales[half] = *a_scales.at(0, row, 0);
      }
      ColumnValues<float, Tiles::COLUMNS> column_scales;
      ColumnValues<Out, Tiles::COLUMNS> addends;
      column_scales.load(b_scales.data, b_scales.column_stride, job.column, shape.n);
      if (bias.data) addends.load(bias.data, bias.column_stride, job.column, shape.n);

      block.multiply(job, sums);

      WarpgroupSums<Tiles::COLUMNS> values;
#pragma unroll
      for (int i = 0; i < sums.COUNT; ++i) values[i] = sums[i] * row_scales[i / 2 % 2];
      column_scales.apply(values, [](float value, float scale) { return value * scale; });
      if (bias.data)
        addends.apply(values, [](float value, float addend) { return value + addend; });
      store(block, job, to, [&](int i) { return values[i]; });
    } else {
      block.multiply(job, sums, [&](typename Worker::Stage&, int) { backlog.store_next(); });
      if (to.by_tma) {  // so its rows are made of aligned packs
        backlog.take(sums, job, block.first_row, to);
      } else {
        store(block, job, to, [&](int i) { return sums[i]; });
      }
    }
  });
}

}  // namespace hopper
