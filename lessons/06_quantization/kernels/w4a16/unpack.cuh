// Small integers become pairs of 16-bit floats without a conversion instruction.
//
// In the float whose last bit is worth 1, the low bits of the mantissa are a plain integer. So
// putting a value there gives MAGIC + value, and one subtraction leaves value - zero point,
// exactly. The trick is from Kim et al., "Who Says Elephants Can't Run" (2022).
#pragma once

#include <hpclab/pack.cuh>

namespace w4a16 {

using namespace hpclab;

constexpr unsigned BOTH = 0x00010001;  // times a 16-bit pattern, it is in both halves of a word

// 1024 in float16, and 128 in bfloat16.
template <class T>
constexpr unsigned MAGIC = 0x6400 * BOTH;
template <>
constexpr unsigned MAGIC<bfloat16> = 0x4300 * BOTH;

// (bits & mask) | magic. Given two constants, the compiler would make two instructions of it.
__device__ inline unsigned insert(unsigned bits, unsigned mask, unsigned magic) {
  unsigned result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(magic));
  return result;
}

// clang-format off
template <class T> struct Two { using type = half2; };
template <> struct Two<bfloat16> { using type = __nv_bfloat162; };
// clang-format on

template <class T>
__device__ inline unsigned subtract_pairs(unsigned a, unsigned b) {
  using Pair = typename Two<T>::type;
  Pair difference = __hsub2(reinterpret_cast<Pair&>(a), reinterpret_cast<Pair&>(b));
  return reinterpret_cast<unsigned&>(difference);
}

// Takes a word of unsigned nibbles or signed bytes apart, less their zero point. Pair i is values
// 2i and 2i + 1.
template <class T, int BITS>
struct Unpacker;

template <class T>
struct Unpacker<T, 4> {
  unsigned offset;

  __device__ explicit Unpacker(int zero_point) : offset(MAGIC<T> + zero_point * BOTH) {}

  __device__ unsigned pair(unsigned word, int i) const {
    // Byte i times 0x1001 has a nibble at the foot of each half. `dp2a` picks and multiplies it.
    unsigned factor = 0x1001u << i % 2 * 16;
    unsigned spread = i < 2 ? __dp2a_lo(factor, word, 0u) : __dp2a_hi(factor, word, 0u);
    return subtract_pairs<T>(insert(spread, 0xf * BOTH, MAGIC<T>), offset);
  }
};

template <>
struct Unpacker<half, 8> {
  static constexpr unsigned BIASED = MAGIC<half> + 128 * BOTH;  // flipping a sign bit adds 128

  unsigned offset;

  __device__ explicit Unpacker(int zero_point) : offset(BIASED + zero_point * BOTH) {}

  __device__ unsigned pair(unsigned word, int i) const {
    unsigned biased = __byte_perm(word ^ 0x80808080, MAGIC<half>, i ? 0x5352 : 0x5150);
    return subtract_pairs<half>(biased, offset);
  }
};

// A bfloat16's mantissa has room for seven bits. The sign bit, worth -128, goes to the number that
// is subtracted: there it is the exponent's last bit, and turns 128 into 256.
template <>
struct Unpacker<bfloat16, 8> {
  unsigned zero_points;

  __device__ explicit Unpacker(int zero_point)
      : zero_points(__byte_perm(__float_as_uint(zero_point), 0, 0x3232)) {}

  __device__ unsigned pair(unsigned word, int i) const {
    unsigned spread = __byte_perm(word, 0, i ? 0x4342 : 0x4140);
    unsigned values = subtract_pairs<bfloat16>(insert(spread, 0x7f * BOTH, MAGIC<bfloat16>),
                                               insert(spread, 0x80 * BOTH, MAGIC<bfloat16>));
    return subtract_pairs<bfloat16>(values, zero_points);
  }
};

}  // namespace w4a16
