// Parquet's DELTA_BINARY_PACKED, for values that climb in small steps: offsets and positions.
#pragma once

#include <algorithm>

#include "page_bytes.h"

namespace tokshard {

constexpr size_t kMiniblocks = 2;  // Each is packed at once.
constexpr size_t kBlock = kMiniblocks * kPackedAtOnce;

// Differences wrap around, as the format prescribes, so they are kept unsigned.
using Block = std::array<uint32_t, kBlock>;

inline std::array<uint8_t, kMiniblocks> WidthsOf(const Block& deltas) {
  std::array<uint8_t, kMiniblocks> widths;
  for (size_t miniblock = 0; miniblock < kMiniblocks; ++miniblock) {
    uint32_t bits = 0;
    for (size_t i = 0; i < kPackedAtOnce; ++i) bits |= deltas[miniblock * kPackedAtOnce + i];
    widths[miniblock] = static_cast<uint8_t>(std::bit_width(bits));
  }
  return widths;
}

// Writes the first `count` differences: a base, then what each exceeds it by. Readers only add the
// base back, so 0 serves when no difference is negative, and saves looking for the least.
inline void WriteBlock(Block& deltas, size_t count, PageBytes& out) {
  std::fill(deltas.begin() + count, deltas.end(), 0);
  auto widths = WidthsOf(deltas);
  int32_t base = 0;
  if (std::ranges::max(widths) == 32) {
    for (const uint32_t delta : deltas) base = std::min(base, static_cast<int32_t>(delta));
    for (size_t i = 0; i < count; ++i) deltas[i] -= static_cast<uint32_t>(base);
    widths = WidthsOf(deltas);
  }
  out.SignedVarint(base);
  std::ranges::copy(widths, out.Extend(kMiniblocks));
  for (size_t miniblock = 0; miniblock * kPackedAtOnce < count; ++miniblock) {
    out.Pack(std::span(deltas).subspan(miniblock * kPackedAtOnce, kPackedAtOnce),
             widths[miniblock]);
  }
}

// The page up to its first value.
inline PageBytes StartDeltas(size_t value_count) {
  PageBytes out;
  out.Reserve(value_count);
  out.Varint(kBlock);
  out.Varint(kMiniblocks);
  out.Varint(value_count);
  return out;
}

inline PageBytes EncodeDeltas(const Stretches<int32_t>& values) {
  PageBytes out = StartDeltas(TotalSize(values));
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
