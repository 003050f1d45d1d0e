// A product that is added to a float32 matrix: a weight's gradient, a chunk of rows at a time.
//
// As an addend, each tile of that matrix would travel to the consumers and back while the Tensor
// Cores stand idle. Here TMA carries the sums to the L2 cache, which adds them where they lie. A
// launch adds to each element once, so the order of the additions is still fixed.
//
// Block and grid: as in final.cu.
// Needs: sm_90a
#include "schedule.cuh"

namespace hopper {

__device__ inline void add_box(const TensorMap& map, const void* from, int x, int y, int z) {
  asm volatile(
      "cp.reduce.async.bulk.tensor.3d.global.shared::cta.add.bulk_group"
      " [%0, {%2, %3, %4}], [%1];" ::"l"(&map),
      "r"(shared_address(from)), "r"(x), "r"(y), "r"(z)
      : "memory");
}

// Without `onto`, the sums replace what `out` holds.
template <class Tiles, class T, Major A_MAJOR, Major B_MAJOR>
__global__ void __launch_bounds__(Tiles::THREADS, 1) __cluster_dims__(Tiles::CLUSTER, 1, 1)
    accumulate(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
               const __grid_constant__ TensorMap out, gemm::Shape shape, Plan plan, bool onto) {
  using Worker = Block<Tiles, T, T, A_MAJOR, B_MAJOR, T>;
  constexpr int WIDTH = Parcel<T>::COLUMNS / 2;  // a float takes the room of two elements
  auto consume = [&](Worker& block, const Job& job) {
    typename Worker::Sums sums;
    block.multiply(job, sums);

    int row = job.row + block.first_row + threadIdx.x / 32 % 4 * 16;
#pragma unroll
    for (int first = 0; first < Tiles::COLUMNS; first += WIDTH) {
      Parcel<T>& parcel = block.outbox.take();
#pragma unroll
      for (int i = 0; i < WIDTH / 2; i += 2) {
        auto* to = reinterpret_cast<float*>(parcel.at(sums.row(i) % 16, 2 * sums.column(i)));
        Pack<float, 2>{sums[first / 2 + i], sums[first / 2 + i + 1]}.store(to);
      }
      block.outbox.send([&](const void* from) {
        if (onto) {
          add_box(out, from, job.column + first, row, 0);
        } else {
          store_box(out, from, job.column + first, row, 0);
        }
      });
    }
  };
  Worker::run(a, b, BatchSchedule<Tiles>{shape, plan}, consume);
}

}  // namespace hopper
