// A solution to int8_gemv: take the zero point out of the sum.
//
// w @ (x - zero) is w @ x - zero * sum(w), and a product with four ones adds up four weights. Both
// sums stay integers until they are joined, since they may nearly cancel. A real layer works out
// sum(w) once, ahead of time.
#include <hpclab/reduce.cuh>

using namespace hpclab;

extern "C" __global__ void int8_gemv(const signed char* w, const float* scales,
                                     const signed char* x, const int* zero, float* y, int cols) {
  w += blockIdx.x * cols;

  int products = 0, weights = 0;
  for (int col = 4 * threadIdx.x; col < cols; col += 4 * WARP) {
    int four = *reinterpret_cast<const int*>(w + col);
    products = __dp4a(four, *reinterpret_cast<const int*>(x + col), products);
    weights = __dp4a(four, 0x01010101, weights);
  }
  int sum = warp_reduce(products - *zero * weights, Add{});
  if (threadIdx.x == 0) y[blockIdx.x] = scales[blockIdx.x] * sum;
}
