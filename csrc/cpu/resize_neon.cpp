#ifdef REIDSDK_ARM

#include <arm_neon.h>

#include <algorithm>
#include <memory>

#include "cpu/resize_kernels.h"

#define REIDSDK_KERNEL

namespace reidsdk::resizing {
namespace {

using Levels = uint16x8_t;
constexpr int kLanes = 8;

Levels load(const std::uint16_t* from) { return vld1q_u16(from); }

void store(std::uint16_t* to, Levels v) { vst1q_u16(to, v); }

Levels load(const std::uint8_t* from) { return vreinterpretq_u16_u8(vld1q_u8(from)); }

Levels load_groups(const std::uint16_t* from, std::int64_t) { return load(from); }

void store_groups(std::uint8_t* to, std::int64_t, Levels v) {
  vst1q_u8(to, vreinterpretq_u8_u16(v));
}

Levels zip_low(Levels a, Levels b) { return vzip1q_u16(a, b); }

Levels zip_high(Levels a, Levels b) { return vzip2q_u16(a, b); }

Levels first_bytes(Levels pairs) { return vshlq_n_u16(pairs, 8); }

Levels second_bytes(Levels pairs) { return vandq_u16(pairs, vdupq_n_u16(0xFF00)); }

Levels broadcast(const std::uint32_t* weight) {
  return vreinterpretq_u16_u32(vld1q_dup_u32(weight));
}

Levels add_term(Levels sum, Levels levels, Levels weight) {
  const Levels low = vreinterpretq_u16_u32(vmull_u16(vget_low_u16(levels), vget_low_u16(weight)));
  const Levels high = vreinterpretq_u16_u32(vmull_high_u16(levels, weight));
  return vaddq_u16(sum, vuzp2q_u16(low, high));
}

Levels half() { return vdupq_n_u16(128); }

Levels whole_parts(Levels first, Levels second) { return vsriq_n_u16(second, first, 8); }

#include "cpu/resize_strips.h"

}  // namespace

void resize_neon(const Image& image, const Axis& rows, const Axis& columns, std::uint8_t* crop) {
  resize_in_strips(image, rows, columns, crop);
}

}  // namespace reidsdk::resizing

#endif
