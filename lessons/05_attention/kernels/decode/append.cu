// All that comes between the projections and attention in a decoding step, in one launch: the
// RMSNorm of each head, rotary position embedding, and the write of keys and values to the cache.
//
// Only a few kilobytes move, so the time is all latency: that of the length, and then that of the
// tables' row which it names. The kernel asks the L2 cache for both while the previous one ends.
//
// Warp: a head of a token's queries, keys or values, a pair of columns a lane.
// Block: a few warps. Grid: enough of them for [batch, tokens, all three kinds of heads].
#include <hpclab/dependent_launch.cuh>
#include <hpclab/pack.cuh>
#include <hpclab/reduce.cuh>

#include "../../../01_elementwise/kernels/rope/rotation.cuh"
#include "cache.cuh"

namespace decoding {

using namespace hpclab;

template <class T>
struct Row {
  T* data;
  long long stride;

  __device__ T& operator[](int column) const { return data[column * stride]; }
};

// [batch or page, head, row, column], with any strides.
template <class T>
struct AnyHeads {
  T* data;
  long long outer_stride, head_stride, row_stride, column_stride;

  __device__ Row<T> at(long long outer, long long head, long long row) const {
    return {data + outer * outer_stride + head * head_stride + row * row_stride, column_stride};
  }
};

// The queries, the keys or the values.
template <class T>
struct Kind {
  AnyHeads<const T> from;
  AnyHeads<T> to;
  Row<const T> norm;  // null if there is none
};

template <class Table>
struct Angles {
  AnyHeads<const Table> cos, sin;  // of one head, with a row for each position
  int columns, interleaved;
};

struct Sequences {
  Integers lengths;     // which count the new tokens
  Integers page_table;  // null if each sequence is one page, in the batch's order
  Divisor page_size;
  long long pages, capacity;  // no more than the tables' rows
  Shape<3> warps;
  int batch, query_heads, key_heads, size;
};

template <class T, class Table>
__global__ void append(Kind<T> queries, Kind<T> keys, Kind<T> values, Angles<Table> angles,
                       Sequences all, float eps) {
  let_next_kernel_start();
  int lane = threadIdx.x % WARP;
  auto [at] = all.warps.position(((long long)blockIdx.x * blockDim.x + threadIdx.x) / WARP);
  if (at[0] >= all.batch) return;
  int sequence = at[0], token = at[1], head = at[2];
  long long behind = all.warps.sizes[1].value - token;  // how far it is from the sequence's end

  bool is_query = head < all.query_heads, is_value = head >= all.query_heads + all.key_heads;
  Kind<T> kind = is_query ? queries : is_value ? values : keys;
  head -= is_query ? 0 : all.query_heads + is_value * all.key_heads;
  int turning = is_value ? 0 : angles.columns;

  // A stale length only wastes the hint.
  long long guess = all.lengths.at<true>(sequence, 0) - behind;
  if (guess >= 0 && guess < all.capacity && lane < turning) {
    int column = (long long)lane * turning / min(turning, WARP);
    asm volatile("prefetch.global.L2 [%0];" ::"l"(&angles.cos.at(0, 0, guess)[column]));
    asm volatile("prefetch.global.L2 [%0];" ::"l"(&angles.sin.at(0, 0, guess)[column]));
  }
  wait_for_previous_kernel();

  long long length = all.lengths.at<false>(sequence, 0), position = length - behind;
  assert(length >= 0 && length <= all.capacity && "rope_and_cache: `lengths` is out of range");
  Row<const T> from = kind.from.at(sequence, head, token);
  Row<T> to = kind.to.at(sequence, head, token);
  if (position < 0) {  // padding, which comes before its sequence's first token
    for (int column = lane; is_query && column < all.size; column += WARP) to[column] = T(0.0f);
    return;
  }
  if (!is_query) {
    long long page = sequence, row = position;
    if (all.page_table.data) {
      long long entry = all.page_size.divide(position);
      page = all.page_table.at<false>(sequence, entry), row -= entry * all.page_size.value;
      assert(page >= 0 && page < all.pages && "rope_and_cache: `page_table` is out of range");
    }
    to = kind.to.at(page, head, row);
  }

  float scale = 1.0f;
  if (kind.norm.data) {
    float squares = 0.0f;
    for (int i = lane; i < all.size; i += WARP) squares += float(from[i]) * float(from[i]);
    scale = rsqrtf(warp_reduce(squares, Add{}) / all.size + eps);
  }

  auto cos = angles.cos.at(0, 0, position), sin = angles.sin.at(0, 0, position);
  for (int index = lane; 2 * index < all.size; index += WARP) {
    bool turns = 2 * index < turning, apart = turns && !angles.interleaved;
    int i = apart ? index : 2 * index, j = apart ? index + turning / 2 : i + 1;
    float2 pair = {float(from[i]), float(from[j])};
    if (kind.norm.data)
      pair.x *= scale * float(kind.norm[i]), pair.y *= scale * float(kind.norm[j]);
    if (turns) {
      pair = rope::rotate(pair, {float(cos[i]), float(cos[j])}, {float(sin[i]), float(sin[j])});
    }
    to[i] = T(pair.x), to[j] = T(pair.y);
  }
}

}  // namespace decoding
