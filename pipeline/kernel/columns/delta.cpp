#include "delta.h"

#include <algorithm>

namespace tokshard {
namespace {

constexpr size_t kMiniblock = 64;
constexpr size_t kMiniblocks = 4;
constexpr size_t kBlock = kMiniblock * kMiniblocks;

// Differences wrap around, as the format prescribes, so they are kept unsigned.
using Block = std::array<uint32_t, kBlock>;

// Writes the first `count` differences: their minimum, then what each exceeds it by.
void WriteBlock(Block& deltas, size_t count, PageBytes& out) {
  std::fill(deltas.begin() + count, deltas.end(), deltas[0]);
  int32_t least = INT32_MAX;
  for (const uint32_t delta : deltas) least = std::min(least, static_cast<int32_t>(delta));
  out.SignedVarint(least);

  const size_t widths_at = out.size();
  out.Extend(kMiniblocks);
  for (size_t i = 0; i * kMiniblock < count; ++i) {
    const std::span<uint32_t, kMiniblock> miniblock(&deltas[i * kMiniblock], kMiniblock);
    uint32_t bits = 0;
    for (uint32_t& delta : miniblock) bits |= delta -= static_cast<uint32_t>(least);
    const int width = std::bit_width(bits);
    out[widths_at + i] = static_cast<uint8_t>(width);
    out.Pack(miniblock, width);
  }
}

}  // namespace

PageBytes EncodeDeltas(const Stretches<int32_t>& values) {
  PageBytes out;
  out.Varint(kBlock);
  out.Varint(kMiniblocks);
  out.Varint(TotalSize(values));

  Block deltas;
  size_t count = 0;
  const int32_t* previous = nullptr;
  for (const auto& stretch : values) {
    for (size_t at = 0; at < stretch.size();) {
      // The first value is taken alone, since the one before it may lie in another stretch.
      size_t step = 1;
      if (previous == nullptr) {
        out.SignedVarint(stretch[0]);
      } else if (at == 0) {
        deltas[count++] = static_cast<uint32_t>(stretch[0]) - static_cast<uint32_t>(*previous);
      } else {
        step = std::min(kBlock - count, stretch.size() - at);
        for (size_t i = 0; i < step; ++i) {
          deltas[count + i] =
              static_cast<uint32_t>(previous[i + 1]) - static_cast<uint32_t>(previous[i]);
        }
        count += step;
      }
      at += step;
      previous = &stretch[at - 1];
      if (count == kBlock) WriteBlock(deltas, std::exchange(count, 0), out);
    }
  }
  if (previous == nullptr) out.SignedVarint(0);
  if (count > 0) WriteBlock(deltas, count, out);
  return out;
}

}  // namespace tokshard
