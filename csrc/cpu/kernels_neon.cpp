#ifdef REIDSDK_ARM
#include <arm_neon.h>

#include "cpu/kernels.h"

namespace reidsdk::cpu {
namespace {

struct F8 {
  float32x4_t low, high;
};

inline F8 load(const float* from) { return {vld1q_f32(from), vld1q_f32(from + 4)}; }
inline void store(float* to, F8 x) {
  vst1q_f32(to, x.low);
  vst1q_f32(to + 4, x.high);
}
inline F8 splat(float x) { return {vdupq_n_f32(x), vdupq_n_f32(x)}; }
inline F8 add(F8 a, F8 b) { return {vaddq_f32(a.low, b.low), vaddq_f32(a.high, b.high)}; }
inline F8 sub(F8 a, F8 b) { return {vsubq_f32(a.low, b.low), vsubq_f32(a.high, b.high)}; }
inline F8 mul(F8 a, F8 b) { return {vmulq_f32(a.low, b.low), vmulq_f32(a.high, b.high)}; }
inline F8 min(F8 a, F8 b) { return {vminq_f32(a.low, b.low), vminq_f32(a.high, b.high)}; }
inline F8 max(F8 a, F8 b) { return {vmaxq_f32(a.low, b.low), vmaxq_f32(a.high, b.high)}; }
inline F8 fma(F8 a, F8 b, F8 c) {
  return {vfmaq_f32(c.low, a.low, b.low), vfmaq_f32(c.high, a.high, b.high)};
}
inline unsigned at_most(F8 a, F8 b) {
  const uint32x4_t low = {1, 2, 4, 8}, high = {16, 32, 64, 128};
  return vaddvq_u32(vorrq_u32(vandq_u32(vcleq_f32(a.low, b.low), low),
                              vandq_u32(vcleq_f32(a.high, b.high), high)));
}

inline F8 only(unsigned bits, F8 x) {
  const uint32x4_t low = {1, 2, 4, 8}, high = {16, 32, 64, 128}, set = vdupq_n_u32(bits);
  const float32x4_t none = vdupq_n_f32(INFINITY);
  return {vbslq_f32(vtstq_u32(set, low), x.low, none),
          vbslq_f32(vtstq_u32(set, high), x.high, none)};
}

inline float32x2_t fold(F8 x) {
  const float32x4_t four = vaddq_f32(x.low, x.high);
  return vadd_f32(vget_low_f32(four), vget_high_f32(four));
}
inline void sum4(F8 a, F8 b, F8 c, F8 d, float* to) {
  vst1q_f32(to, vpaddq_f32(vcombine_f32(fold(a), fold(b)), vcombine_f32(fold(c), fold(d))));
}

#include "cpu/wide_as_f8.h"

constexpr int kTile = 3;

using Codes = int8x16x4_t;
struct Partial {
  int16x8_t pairs[8];  // of rows, with four 16-bit sums each
};

inline Codes load_codes(const std::uint8_t* from) {
  Codes codes;
  for (int i = 0; i < 4; ++i) {
    codes.val[i] = vreinterpretq_s8_u8(veorq_u8(vld1q_u8(from + 16 * i), vdupq_n_u8(128)));
  }
  return codes;
}

// Packed bytes have no offset for load_codes to take off, so this puts it back.
inline Codes nibbles(Codes packed, bool high) {
  for (int i = 0; i < 4; ++i) {
    const uint8x16_t stored = veorq_u8(vreinterpretq_u8_s8(packed.val[i]), vdupq_n_u8(128));
    packed.val[i] =
        vreinterpretq_s8_u8(high ? vshrq_n_u8(stored, 4) : vandq_u8(stored, vdupq_n_u8(15)));
  }
  return packed;
}
inline Codes look_up(const std::uint8_t* table, Codes places) {
  const int8x16_t codes = vreinterpretq_s8_u8(veorq_u8(vld1q_u8(table), vdupq_n_u8(128)));
  for (int i = 0; i < 4; ++i) places.val[i] = vqtbl1q_s8(codes, vreinterpretq_u8_s8(places.val[i]));
  return places;
}

// load_codes has taken the offset off already.
inline Partial start(const std::int8_t*) { return {}; }

inline void multiply_add(Partial& sums, const Codes& rows, const std::int8_t* query) {
  int32_t word;
  std::memcpy(&word, query, sizeof word);
  const int8x16_t group = vreinterpretq_s8_s32(vdupq_n_s32(word));
  for (int i = 0; i < 4; ++i) {
    sums.pairs[2 * i] = vmlal_s8(sums.pairs[2 * i], vget_low_s8(rows.val[i]), vget_low_s8(group));
    sums.pairs[2 * i + 1] = vmlal_high_s8(sums.pairs[2 * i + 1], rows.val[i], group);
  }
}

inline float32x4_t four_rows(const int16x8_t* pairs) {
  return vcvtq_f32_s32(vpaddq_s32(vpaddlq_s16(pairs[0]), vpaddlq_s16(pairs[1])));
}
inline void widen(const Partial& sums, Wide* to) {
  to[0] = {four_rows(sums.pairs), four_rows(sums.pairs + 2)};
  to[1] = {four_rows(sums.pairs + 4), four_rows(sums.pairs + 6)};
}

#include "cpu/kernels_source.h"

}  // namespace

const Kernels kNeonKernels = kKernels;

}  // namespace reidsdk::cpu
#endif
