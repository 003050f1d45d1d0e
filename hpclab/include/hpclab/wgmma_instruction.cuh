// The wgmma instruction, spelt out for each width. Inline PTX must name every register of the
// accumulator, which only the preprocessor can do for us. Read wgmma.cuh instead.
#pragma once

#include <hpclab/pack.cuh>

struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

namespace hpclab::spelling {

// The parts of the instruction that depend on types. The constraint "C" splices a constant string
// into inline PTX.
// clang-format off
template <class A, class B> struct Types;
template <> struct Types<half, half> { static constexpr char TEXT[] = "k16.f32.f16.f16"; };
template <> struct Types<bfloat16, bfloat16> {
  static constexpr char TEXT[] = "k16.f32.bf16.bf16";
};
template <> struct Types<__nv_fp8_e4m3, __nv_fp8_e4m3> {
  static constexpr char TEXT[] = "k32.f32.e4m3.e4m3";
};
template <> struct Types<__nv_fp8_e4m3, __nv_fp8_e5m2> {
  static constexpr char TEXT[] = "k32.f32.e4m3.e5m2";
};
template <> struct Types<__nv_fp8_e5m2, __nv_fp8_e4m3> {
  static constexpr char TEXT[] = "k32.f32.e5m2.e4m3";
};
template <> struct Types<__nv_fp8_e5m2, __nv_fp8_e5m2> {
  static constexpr char TEXT[] = "k32.f32.e5m2.e5m2";
};
template <> struct Types<signed char, signed char> {
  static constexpr char TEXT[] = "k32.s32.s8.s8";
};

// Only 16-bit operands in shared memory can be transposed. There is a flag for each.
template <int BYTES, bool... FLAGS> struct Transposes;
template <> struct Transposes<1, false, false> { static constexpr char TEXT[] = " "; };
template <bool B> struct Transposes<2, B> {
  static constexpr char TEXT[] = {',', B ? '1' : '0', 0};
};
template <bool A, bool B> struct Transposes<2, A, B> {
  static constexpr char TEXT[] = {',', A ? '1' : '0', ',', B ? '1' : '0', 0};
};

// A thread's sums at each width: their names in the PTX, and the operands behind those names.
#define WGMMA_NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define WGMMA_NAMES_48 WGMMA_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define WGMMA_NAMES_64 WGMMA_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define WGMMA_NAMES_80 WGMMA_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define WGMMA_NAMES_96 WGMMA_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define WGMMA_NAMES_112 WGMMA_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define WGMMA_NAMES_128 WGMMA_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA_NAMES_144 WGMMA_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define WGMMA_NAMES_160 WGMMA_NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define WGMMA_NAMES_176 WGMMA_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define WGMMA_NAMES_192 WGMMA_NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define WGMMA_NAMES_208 WGMMA_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define WGMMA_NAMES_224 WGMMA_NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define WGMMA_NAMES_240 WGMMA_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define WGMMA_NAMES_256 WGMMA_NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define FOUR(C, i) C(d[i]), C(d[i + 1]), C(d[i + 2]), C(d[i + 3])
#define EIGHT(C, i) FOUR(C, i), FOUR(C, i + 4)
#define WGMMA_SUMS_32(C) EIGHT(C, 0), EIGHT(C, 8)
#define WGMMA_SUMS_48(C) WGMMA_SUMS_32(C), EIGHT(C, 16)
#define WGMMA_SUMS_64(C) WGMMA_SUMS_48(C), EIGHT(C, 24)
#define WGMMA_SUMS_80(C) WGMMA_SUMS_64(C), EIGHT(C, 32)
#define WGMMA_SUMS_96(C) WGMMA_SUMS_80(C), EIGHT(C, 40)
#define WGMMA_SUMS_112(C) WGMMA_SUMS_96(C), EIGHT(C, 48)
#define WGMMA_SUMS_128(C) WGMMA_SUMS_112(C), EIGHT(C, 56)
#define WGMMA_SUMS_144(C) WGMMA_SUMS_128(C), EIGHT(C, 64)
#define WGMMA_SUMS_160(C) WGMMA_SUMS_144(C), EIGHT(C, 72)
#define WGMMA_SUMS_176(C) WGMMA_SUMS_160(C), EIGHT(C, 80)
#define WGMMA_SUMS_192(C) WGMMA_SUMS_176(C), EIGHT(C, 88)
#define WGMMA_SUMS_208(C) WGMMA_SUMS_192(C), EIGHT(C, 96)
#define WGMMA_SUMS_224(C) WGMMA_SUMS_208(C), EIGHT(C, 104)
#define WGMMA_SUMS_240(C) WGMMA_SUMS_224(C), EIGHT(C, 112)
#define WGMMA_SUMS_256(C) WGMMA_SUMS_240(C), EIGHT(C, 120)

using Descriptor = unsigned long long;

// The instruction's three forms at width N: with A in shared memory, with A in registers, and for
// integers. P0 to P7 number the operands that follow the sums.
#define START(N, KEEP, TYPES)                                                                    \
  "{ .reg .pred keep; setp.ne.b32 keep, %" #KEEP ", 0; "                                         \
  "wgmma.mma_async.sync.aligned.m64n" #N "%" #TYPES " {" WGMMA_NAMES_##N "}, "
#define WIDTH(N, P0, P1, P2, P3, P4, P5, P6, P7)                                                 \
  template <class Types, class Transposes>                                                       \
  __device__ inline void wgmma(float (&d)[N / 2], Descriptor a, Descriptor b, int keep) {        \
    asm volatile(START(N, P2, P3) "%" #P0 ", %" #P1 ", keep, 1, 1%" #P4 "; }"                    \
                 : WGMMA_SUMS_##N("+f")                                                          \
                 : "l"(a), "l"(b), "r"(keep), "C"(Types::TEXT), "C"(Transposes::TEXT));          \
  }                                                                                              \
  template <class Types, class Transposes>                                                       \
  __device__ inline void wgmma(float (&d)[N / 2], const unsigned (&a)[4], Descriptor b,          \
                               int keep) {                                                       \
    asm volatile(START(N, P5, P6) "{%" #P0 ",%" #P1 ",%" #P2 ",%" #P3 "}, "                      \
                                  "%" #P4 ", keep, 1, 1%" #P7 "; }"                              \
                 : WGMMA_SUMS_##N("+f")                                                          \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(keep),                \
                   "C"(Types::TEXT), "C"(Transposes::TEXT));                                     \
  }                                                                                              \
  template <class Types, class Transposes>                                                       \
  __device__ inline void wgmma(int (&d)[N / 2], Descriptor a, Descriptor b, int keep) {          \
    asm volatile(START(N, P2, P3) "%" #P0 ", %" #P1 ", keep; }"                                  \
                 : WGMMA_SUMS_##N("+r")                                                          \
                 : "l"(a), "l"(b), "r"(keep), "C"(Types::TEXT));                                 \
  }

WIDTH(32, 16, 17, 18, 19, 20, 21, 22, 23)
WIDTH(48, 24, 25, 26, 27, 28, 29, 30, 31)
WIDTH(64, 32, 33, 34, 35, 36, 37, 38, 39)
WIDTH(80, 40, 41, 42, 43, 44, 45, 46, 47)
WIDTH(96, 48, 49, 50, 51, 52, 53, 54, 55)
WIDTH(112, 56, 57, 58, 59, 60, 61, 62, 63)
WIDTH(128, 64, 65, 66, 67, 68, 69, 70, 71)
WIDTH(144, 72, 73, 74, 75, 76, 77, 78, 79)
WIDTH(160, 80, 81, 82, 83, 84, 85, 86, 87)
WIDTH(176, 88, 89, 90, 91, 92, 93, 94, 95)
WIDTH(192, 96, 97, 98, 99, 100, 101, 102, 103)
WIDTH(208, 104, 105, 106, 107, 108, 109, 110, 111)
WIDTH(224, 112, 113, 114, 115, 116, 117, 118, 119)
WIDTH(240, 120, 121, 122, 123, 124, 125, 126, 127)
WIDTH(256, 128, 129, 130, 131, 132, 133, 134, 135)

#undef WIDTH
#undef START
#undef EIGHT
#undef FOUR
// clang-format on

}  // namespace hpclab::spelling
