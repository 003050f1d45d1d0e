// Exercise strided_gradient: turn a scatter into a gather.
//
// The forward pass was y[o] = the sum over t of w[t] * x[o * stride + t], without padding, where x
// has n elements and w has `taps`. Given dy, the gradient of y, find dx, the gradient of x. This
// kernel hands each output's gradient back to its window. That is wrong where windows overlap, and
// wrong again where no window reaches, since dx does not start as zeros.
//
// Block: 128 threads. Grid: enough blocks for a thread for each element of dx.
//
// Budget: no atomics; each element of dx written once; only the taps that count are loaded.
extern "C" __global__ void strided_gradient(const float* dy, const float* w, int n, int stride,
                                            float* dx, int taps) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x, outputs = (n - taps) / stride + 1;
  if (thread >= outputs) return;

  for (int t = 0; t < taps; ++t) dx[thread * stride + t] = w[t] * dy[thread];
}
