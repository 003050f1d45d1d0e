// Exercise pack_int4: eight codes to a word.
//
// codes holds n integers, which were rounded but not yet clamped. Clamp each to int4's range, -8 to
// 7, add 8, and pack eight to a word, the first in the lowest four bits. If n is no multiple of 8,
// fill the last word with the code of zero, which is 8.
//
// Block: 128 threads. Grid: enough blocks for a thread a word.
//
// Budget: each element of codes read once; each element of words written once; no atomics.
extern "C" __global__ void pack_int4(const signed char* codes, int* words, int n) {
  int word = blockIdx.x * blockDim.x + threadIdx.x;

  // Your code here.
}
