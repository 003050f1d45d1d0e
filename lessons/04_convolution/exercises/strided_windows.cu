// Exercise strided_windows: gather for a stride of 2.
//
// This implicit GEMM should apply 16 filters of 3x3 with a stride of 2 and a padding of 1, as
// ResNet does to halve an image. x is [images, height, width, channels], w is [16, 3, 3, channels],
// and y is [images, (height + 1) / 2, (width + 1) / 2, 16]. The product is right, but `window` is
// still the lesson's `source`, for a stride of 1. Mend it. (Unlike `source`, it is meant to return
// the element itself, and 0 in the padding.)
//
// Block: 16x16 threads. Grid: a block for each 16 pixels of y.
//
// Budget: no pixel of x is read by more than its 4 windows; coalesced loads and stores.
constexpr int TILE = 16;

// Element (pixel, k) of the matrix of windows. Both lie inside the matrix.
__device__ float window(const float* x, int height, int width, int channels, int pixel, int k) {
  int tap = k / channels, dy = tap / 3 - 1, dx = tap % 3 - 1;
  int row = pixel / width % height + dy, col = pixel % width + dx;
  if (row < 0 || row >= height || col < 0 || col >= width) return 0.0f;
  return x[(pixel + dy * width + dx) * channels + k % channels];
}

extern "C" __global__ void strided_windows(const float* x, const float* w, float* y, int images,
                                           int height, int width, int channels) {
  __shared__ float windows[TILE][TILE], filters[TILE][TILE + 1];
  int pixels = images * ((height + 1) / 2) * ((width + 1) / 2), depth = 9 * channels;
  int i = threadIdx.y, j = threadIdx.x, pixel = blockIdx.x * TILE + i;

  float sum = 0.0f;
  for (int k = j; k < depth + j; k += TILE) {
    bool exists = pixel < pixels && k < depth;
    windows[i][j] = exists ? window(x, height, width, channels, pixel, k) : 0.0f;
    filters[i][j] = k < depth ? w[i * depth + k] : 0.0f;
    __syncthreads();

    for (int term = 0; term < TILE; ++term) sum += windows[i][term] * filters[j][term];
    __syncthreads();
  }
  if (pixel < pixels) y[pixel * TILE + j] = sum;
}
