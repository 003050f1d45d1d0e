// From the range of some values to their scale and zero point, and from a value to its code.
#pragma once

#include <hpclab/reduce.cuh>

#include "formats.cuh"

// fmaxf passes over a NaN, and a NaN has no integer code: if the scale did not keep it, it would
// be lost.
__device__ inline float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

// How far some values reach below and above zero. A symmetric range keeps the larger of the two.
template <bool SYMMETRIC>
struct Range {
  float reach[SYMMETRIC ? 1 : 2];

  template <class T, int N>
  __device__ void cover(Pack<T, N> pack) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      reach[0] = max_or_nan(reach[0], SYMMETRIC ? fabsf(pack[i]) : -pack[i]);
      if constexpr (!SYMMETRIC) reach[1] = max_or_nan(reach[1], pack[i]);
    }
  }

  // The union, so that `Add` reduces ranges.
  __device__ Range operator+(Range other) const {
#pragma unroll
    for (int i = 0; i < 2 - SYMMETRIC; ++i) other.reach[i] = max_or_nan(reach[i], other.reach[i]);
    return other;
  }
};

// The floor of a scale that is stored as S. It spares a row of zeros the division 0 / 0, and keeps
// the remainder in `Scaler::divide` from underflowing.
template <class S>
constexpr float LEAST_SCALE = 0x1p-64f;
template <>
constexpr float LEAST_SCALE<half> = 0x1p-24f;

template <class Format>
struct Scaler {
  float scale, inverse;
  int zero;

  __device__ Scaler(float scale, int zero) : scale(scale), inverse(1.0f / scale), zero(zero) {}

  // The scale is rounded to S first, so the codes suit the scale that is stored.
  template <class S, bool SYMMETRIC>
  static __device__ Scaler fit(Range<SYMMETRIC> range) {
    float scale;
    if constexpr (SYMMETRIC) {
      scale = range.reach[0] / Format::LARGEST;
    } else {  // in halves, so that the sum cannot overflow
      scale = (0.5f * range.reach[0] + 0.5f * range.reach[1]) / (0.5f * Format::STEPS);
    }
    scale = float(S(max_or_nan(scale, LEAST_SCALE<S>)));
    if (isinf(scale)) scale = __uint_as_float(0x7fffffff);
    if constexpr (SYMMETRIC) {
      return {scale, Format::ZERO};
    } else {
      return {scale, Format::LOWEST + min(__float2int_rn(range.reach[0] / scale), Format::STEPS)};
    }
  }

  // x / scale to the last bit. The first product may be a bit off, which would break a tie the
  // wrong way, and its exact remainder corrects it (Markstein, 1990).
  __device__ float divide(float x) const {
    float quotient = x * inverse;
    return fmaf(-fmaf(quotient, scale, -x), inverse, quotient);
  }

  // For values within the range that the scale was fitted to.
  template <class T, int N>
  __device__ Codes<N, Format::BITS> encode(Pack<T, N> pack) const {
    float quotients[N];
#pragma unroll
    for (int i = 0; i < N; ++i) quotients[i] = divide(pack[i]);
    return Format::encode(quotients, zero);
  }

  // For any values and any scale.
  template <class T, int N>
  __device__ Codes<N, Format::BITS> encode_any(Pack<T, N> pack) const {
    constexpr float BEYOND = 0x1p17f;  // every format's range
    auto clamp = [](float x, float limit) { return -max_or_nan(-max_or_nan(x, -limit), -limit); };
    float quotients[N];
    if (scale >= LEAST_SCALE<float> && scale <= 1.0f / LEAST_SCALE<float>) {
#pragma unroll
      for (int i = 0; i < N; ++i) quotients[i] = divide(clamp(pack[i], BEYOND * scale));
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) quotients[i] = clamp(pack[i] / scale, BEYOND);
    }
    return Format::encode(quotients, zero);
  }
};

// The scales of a tensor, and its zero points unless it is symmetric.
template <class S>
struct Scales {
  S* scales;
  unsigned char* zero_points;

  template <class Format>
  __device__ Scaler<Format> load(long long at) const {
    return {float(scales[at]), zero_points ? Format::from_byte(zero_points[at]) : Format::ZERO};
  }

  template <class Format>
  __device__ void store(long long at, Scaler<Format> scaler) const {
    scales[at] = S(scaler.scale);
    if (zero_points) zero_points[at] = scaler.zero;
  }
};
