// Draw a token from the softmax of a row of logits, cut to its top-p nucleus, without sorting.
//
// A token is in the nucleus if those that rank above it weigh less than p of the whole, and that is
// one sum. So draw from all the tokens and test the one drawn. If it fails, so does every token
// below it: draw again from those above, which the test has just added up. Each try halves what is
// left, on average. Sampling by rejection in this way comes from FlashInfer (Ye et al., 2025).
//
// A draw is a race. Each entrant's time is an exponential random number over its weight, and it
// then comes first with a probability in proportion to its weight. The threads race with their
// sums, and then the winning thread's tokens race. Both are reductions.
//
// Block: a row, whose tokens the threads take in turn. Grid: a block for each row.
#include <hpclab/fast_math.cuh>
#include <hpclab/pack.cuh>
#include <hpclab/reduce.cuh>

#include "../../../05_attention/kernels/scores.cuh"

namespace sampling {

using namespace hpclab;

// The larger value ranks first, and of two equal ones the lower index.
struct Entrant {
  float value;
  int index;

  __device__ bool beats(Entrant other) const {
    return value > other.value || (value == other.value && index < other.index);
  }
};

struct Better {
  __device__ Entrant operator()(Entrant a, Entrant b) const { return a.beats(b) ? a : b; }
};

template <int THREADS, class Value, class Combine>
__device__ Value over_block(Value value, Combine combine) {
  __shared__ Value partials[THREADS / WARP];
  __syncthreads();  // the last call's have been read
  return block_reduce<THREADS>(value, combine, partials);
}

// Calls `visit` with each of a thread's tokens. Many loads are in flight before the first is used.
template <int THREADS, class T, class Visit>
__device__ void each_token(const T* row, int width, Visit visit) {
  constexpr int ITEMS = 16;
  for (int first = threadIdx.x; first < width; first += ITEMS * THREADS) {
    T logits[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) logits[i] = row[min(first + i * THREADS, width - 1)];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      if (first + i * THREADS < width) visit(Entrant{float(logits[i]), first + i * THREADS});
    }
  }
}

// `scale` is log2(e) over the temperature. If the logits are the results of a top-k, `tokens` says
// whose they are. Otherwise it is null.
template <class T, int THREADS>
__global__ void __launch_bounds__(THREADS)
    sample(const T* logits, long long row_stride, int width, const long long* tokens, float scale,
           float top_p, const uint2* seed, long long* out) {
  const T* row = logits + blockIdx.x * row_stride;
  const float MINUS_INFINITY = __uint_as_float(0xff800000u);
  uint2 key = *seed;

  float highest = MINUS_INFINITY;
  each_token<THREADS>(row, width, [&](Entrant t) { highest = fmaxf(highest, t.value); });
  highest = over_block<THREADS>(highest, Max{});

  Entrant floor = {MINUS_INFINITY, width};  // only the tokens above it are left
  auto weight = [&](Entrant token) { return exp2_approx((token.value - highest) * scale); };
  float own = 0.0f;
  each_token<THREADS>(row, width, [&](Entrant token) { own += weight(token); });
  float total = over_block<THREADS>(own, Add{});
  assert(total >= 1.0f && "sample: a row of `logits` has NaN or +inf, or is all -inf");

  for (unsigned attempt = 0;; ++attempt) {
    auto speed = [&](float weight, int index, unsigned heat) {
      uint4 counter = {unsigned(index), blockIdx.x, attempt, heat};
      float uniform = fminf((attention::philox(counter, key).x + 0.5f) * 0x1p-32f, 1 - 0x1p-24f);
      return Entrant{weight / -log1pf(-uniform), index};
    };
    int thread = over_block<THREADS>(speed(own, threadIdx.x, 0), Better{}).index;

    Entrant fastest = {0.0f, width};
    for (int index = thread + threadIdx.x * THREADS; index < width; index += THREADS * THREADS) {
      Entrant token = {float(row[index]), index};
      if (token.beats(floor)) fastest = Better{}(fastest, speed(weight(token), index, 1));
    }
    int drawn = over_block<THREADS>(fastest, Better{}).index;

    if (top_p < 1.0f) {
      floor = {float(row[drawn]), drawn};
      own = 0.0f;
      each_token<THREADS>(row, width,
                          [&](Entrant token) { own += token.beats(floor) ? weight(token) : 0.0f; });
      if (over_block<THREADS>(own, Add{}) >= top_p * total) continue;
    }
    if (threadIdx.x == 0)
      out[blockIdx.x] = tokens ? tokens[1ll * blockIdx.x * width + drawn] : drawn;
    return;
  }
}

}  // namespace sampling
