// Exercise int8_gemv: four products an instruction.
//
// w is [rows, cols] in int8, with a scale a row. x is [cols] in int8, with one zero point. cols is
// a multiple of 4. This kernel computes y = scales * (w @ (x - zero)) a byte at a time. Make it
// take four at a time with `__dp4a(a, b, sum)`, which adds the products of the four signed bytes of
// two ints to sum. Beware that x - zero does not fit in a byte.
//
// Block: a warp. Grid: a block for each row.
//
// Budget: uses dp4a; each element of w read once; four bytes a lane in the loads of w and x.
#include <hpclab/reduce.cuh>

using namespace hpclab;

extern "C" __global__ void int8_gemv(const signed char* w, const float* scales,
                                     const signed char* x, const int* zero, float* y, int cols) {
  w += blockIdx.x * cols;

  int sum = 0;
  for (int col = threadIdx.x; col < cols; col += WARP) sum += w[col] * (x[col] - *zero);
  sum = warp_reduce(sum, Add{});
  if (threadIdx.x == 0) y[blockIdx.x] = scales[blockIdx.x] * sum;
}
