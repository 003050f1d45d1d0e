// The formats of quantized values: their range, and the conversion of a pack each way.
//
// `encode` takes quotients x / scale, rounds them to the nearest code with ties to even, and
// saturates. `decode` gives the i-th code as a number of steps from zero.
#pragma once

#include <hpclab/pack.cuh>

using namespace hpclab;

// The codes of N elements, which one instruction loads or stores. The first is in the lowest bits.
template <int N, int BITS>
using Codes = Pack<unsigned char, N * BITS / 8>;

template <int N, int BITS>
__device__ inline Codes<N, BITS> as_codes(const unsigned (&words)[(N * BITS + 31) / 32]) {
  Codes<N, BITS> codes;
  if constexpr (N * BITS == 64) {
    codes.bits() = {words[0], words[1]};
  } else {
    codes.bits() = words[0];
  }
  return codes;
}

// The byte that holds the code of element `index`, which is even if a code is half a byte.
template <class Format>
__device__ inline unsigned char* code_at(void* codes, long long index) {
  return static_cast<unsigned char*>(codes) + (Format::BITS == 4 ? index >> 1 : index);
}

// Shift `word` up by two codes, and saturate two integers into the room that this leaves.
template <int BITS>
__device__ inline unsigned push_pair(unsigned word, int high, int low) {
  if constexpr (BITS == 8) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
  } else {
    asm("cvt.pack.sat.u4.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
  }
  return word;
}

// int8 is signed. int4 is unsigned, two to a byte, and 8 is its zero unless a zero point is given.
template <int WIDTH>
struct Integer {
  static constexpr int BITS = WIDTH, STEPS = (1 << BITS) - 1;
  static constexpr int LOWEST = BITS == 8 ? -128 : 0, ZERO = BITS == 8 ? 0 : 8;
  static constexpr float LARGEST = STEPS / 2;

  template <int N>
  static __device__ Codes<N, BITS> encode(const float (&quotients)[N], int zero) {
    unsigned words[(N * BITS + 31) / 32] = {};
#pragma unroll
    for (int i = (N - 1) / 2 * 2; i >= 0; i -= 2) {
      // The zero point is added after the rounding: an odd one would turn the ties the other way.
      int low = __float2int_rn(quotients[i]) + zero;
      int high = N > 1 ? __float2int_rn(quotients[(i + 1) % N]) + zero : 0;
      words[i * BITS / 32] = push_pair<BITS>(words[i * BITS / 32], high, low);
    }
    return as_codes<N, BITS>(words);
  }

  static __device__ int from_byte(unsigned char byte) {
    return BITS == 8 ? static_cast<signed char>(byte) : byte;
  }

  template <int BYTES>
  static __device__ float decode(const unsigned char (&bytes)[BYTES], int i, int zero) {
    if constexpr (BITS == 8) {
      return from_byte(bytes[i]) - zero;
    } else {
      return (bytes[i / 2] >> i % 2 * 4 & 15) - zero;
    }
  }
};

// A sign, 7 - FRACTION bits of exponent and FRACTION of fraction: E4M3 or E5M2.
template <int FRACTION>
struct Float8 {
  static constexpr int BITS = 8, ZERO = 0, BIAS = FRACTION == 3 ? 7 : 15;
  static constexpr float LARGEST = FRACTION == 3 ? 448.0f : 57344.0f;

  // For the GPUs before Ada, which have no instruction for it.
  static __device__ unsigned round_by_hand(float x) {
    constexpr int DROPPED = 23 - FRACTION;
    float size = fminf(fabsf(x), LARGEST);
    // A float whose last bit is worth one step of FP8 here. Adding it does the rounding.
    unsigned exponent = max(__float_as_uint(size) >> 23, 128u - BIAS);
    unsigned anchor = (exponent + DROPPED) << 23;
    unsigned steps = __float_as_uint(size + __uint_as_float(anchor)) - anchor;
    unsigned code = ((exponent - (128 - BIAS)) << FRACTION) + steps;
    return x != x ? 0x7f : code | (__float_as_uint(x) >> 24 & 0x80);
  }

  static __device__ unsigned round_pair(float high, float low) {
#if __CUDA_ARCH__ >= 890
    unsigned short pair;
    if constexpr (FRACTION == 3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    }
    return pair;
#else
    return round_by_hand(high) << 8 | round_by_hand(low);
#endif
  }

  template <int N>
  static __device__ Codes<N, 8> encode(const float (&quotients)[N], int) {
    unsigned words[(N + 3) / 4] = {};
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      words[i / 4] |= round_pair(quotients[(i + 1) % N], quotients[i]) << i % 4 * 8;
    }
    return as_codes<N, 8>(words);
  }

  static __device__ int from_byte(unsigned char) { return 0; }  // FP8 has no zero points

  // E5M2 is the upper byte of a float16. E4M3, moved down a bit, is a float16 256 times too small.
  template <int BYTES>
  static __device__ float decode(const unsigned char (&bytes)[BYTES], int i, int) {
    unsigned code = bytes[i];
    if constexpr (FRACTION == 2) {
      return __half2float(__ushort_as_half(code << 8));
    } else {
      unsigned size = (code & 0x7f) == 0x7f ? 0x7fff : (code & 0x7f) << 7;  // its one NaN
      return __half2float(__ushort_as_half((code & 0x80) << 8 | size)) * 256.0f;
    }
  }
};

using Int8 = Integer<8>;
using Int4 = Integer<4>;
using E4M3 = Float8<3>;
using E5M2 = Float8<2>;
