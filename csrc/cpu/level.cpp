#include "cpu/level.h"

#include "core/memory.h"

namespace reidsdk::cpu {

void Level::grow(int64_t count, int64_t rows) {
  const int64_t had = round_up(count, kBlock), end = round_up(rows, kBlock);
  if (end > capacity_) {
    constexpr int64_t kSpareShare = 8;  // so that the first adds after a large one copy nothing
    const int64_t wanted = std::max(end + rows / kSpareShare, capacity_ + capacity_ / 2);
    const int64_t capacity = wanted / kBlock * kBlock;
    Buffer grown = allocate_host(capacity / kPanel * panel_bytes, "the index");
    if (count) std::memcpy(grown.get(), panels_.get(), had / kPanel * panel_bytes);
    panels_ = std::move(grown);
    capacity_ = capacity;
  }
  if (end > had) std::memset(panel_of(end - kBlock), 0, kBlock / kPanel * panel_bytes);
}

void Level::write(int64_t row, const RowHeader& values, const std::uint8_t* codes) const {
  std::uint8_t* panel = panel_of(row);
  auto& header = *reinterpret_cast<PanelHeader*>(panel);
  const int64_t place = row % kPanel;
  header.scale[place] = values.scale;
  header.error[place] = values.error;
  header.norm[place] = values.norm;
  header.along[place] = values.along;
  const std::uint8_t* end = panel + panel_bytes;
  for (std::uint8_t* line = panel + sizeof(PanelHeader); line < end; line += kLine) {
    std::uint32_t packed = 0;
    for (int shift = 0; shift < 8; shift += bits, codes += kGroup) {
      std::uint32_t group;
      std::memcpy(&group, codes, kGroup);
      packed |= group << shift;
    }
    if (bits == 8) packed ^= 0x80808080u;
    std::memcpy(line + place * kGroup, &packed, kGroup);
  }
}

}  // namespace reidsdk::cpu
