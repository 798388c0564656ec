// Crop and resize.
#pragma once

#include <cmath>

#include "cases.h"
#include "cuda/frame.h"

namespace cases {

inline void check_crops(const Image& picture, const std::vector<Box>& boxes, int height, int width,
                        bool swap = false) {
  std::vector<std::uint8_t> wanted(boxes.size() * height * width * 3), found(wanted.size());
  std::vector<std::uint8_t> valid(boxes.size());
  crop_and_resize(picture, boxes, height, width, wanted, valid, 1);
  for (std::size_t i = 0; swap && i < wanted.size(); i += 3) std::swap(wanted[i], wanted[i + 2]);

  cuda_frame(picture, -1, 0, nullptr)->crop_to_host(boxes, height, width, swap, found.data());
  expect(found == wanted);
}

inline const Case cropping("crops", [] {
  std::mt19937 random(1);
  std::vector<std::uint8_t> bytes(90 * 120 * 3);
  for (auto& byte : bytes) byte = random();
  const std::vector<Box> boxes{{0, 0, 120, 90},  {10.4, 3.6, 21, 20}, {-9, -9, 4, 200},
                               {50, 50, 51, 51}, {30, 30, 20, 40},    {NAN, 0, 9, 9},
                               {119, 0, 500, 90}};
  const Image rgb = Image::rgb(bytes.data(), 90, 120, 360);
  check_crops(rgb, boxes, 16, 11);
  check_crops(rgb, boxes, 3, 2, true);  // filters of over 32 taps
  check_crops({&bytes.back(), 90, 120, -360, -3, -1}, boxes, 9, 5);
  check_crops({bytes.data(), 90, 120, 120, 1, 90 * 120}, boxes, 9, 5);
  std::vector<Box> many;  // more than one launch takes
  for (double i = 0; i < 131; ++i) many.push_back({i / 2, i / 3, i / 2 + 5, i / 3 + 7});
  check_crops(rgb, many, 4, 3);
});

}  // namespace cases
