// A solution to pack_int4: a thread builds a whole word in a register.
//
// Memory cannot be written in less than a byte, so two threads that shared one would race. Adding 8
// makes every code positive: a negative one would spread its sign over its neighbours.
extern "C" __global__ void pack_int4(const signed char* codes, int* words, int n) {
  int word = blockIdx.x * blockDim.x + threadIdx.x;

  if (8 * word >= n) return;
  unsigned bits = 0;
  for (int i = 0; i < 8; ++i) {
    int code = 8 * word + i < n ? codes[8 * word + i] : 0;
    unsigned nibble = min(max(code, -8), 7) + 8;
    bits |= nibble << 4 * i;
  }
  words[word] = bits;
}
