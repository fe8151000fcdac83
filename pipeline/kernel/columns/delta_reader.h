// Reads back what delta.h writes.
#pragma once

#include "delta.h"
#include "page_reader.h"

namespace tokshard {

// Adds up one miniblock's differences, starting from `value`, and returns the last sum.
// `packed` runs on to the page's end, so that nearly every word can be read whole.
inline uint32_t AddUpMiniblock(std::span<const uint8_t> packed, size_t width, uint32_t base,
                               uint32_t value, std::span<int32_t> out) {
  const uint64_t mask = (uint64_t{1} << width) - 1;
  const auto add = [&](size_t i, uint64_t bits) {
    out[i] = static_cast<int32_t>(value += base + static_cast<uint32_t>(bits & mask));
  };
  size_t i = 0;
  for (; width <= 8 && i + 8 <= out.size(); i += 8) {  // One word then holds eight differences.
    uint64_t word = WordAt(packed, i / 8 * width);
#pragma GCC unroll 8
    for (size_t j = 0; j < 8; ++j, word >>= width) add(i + j, word);
  }
  for (; i < out.size(); ++i) add(i, WordAt(packed, i * width / 8) >> i * width % 8);
  return value;
}

// Fills `values` with all the page's values.
inline void DecodeDeltas(UnreadBytes page, std::span<int32_t> values) {
  RequireWhole(page.Varint() == kBlock && page.Varint() == kMiniblocks);
  RequireWhole(page.Varint() == values.size());
  if (values.empty()) return;
  uint32_t value = page.SignedVarint();
  values[0] = static_cast<int32_t>(value);
  for (values = values.subspan(1); !values.empty();) {
    const uint32_t base = page.SignedVarint();
    for (const size_t width : page.Take(kMiniblocks)) {
      if (values.empty()) break;
      RequireWhole(width <= 32);
      const auto some = values.first(std::min(kPackedAtOnce, values.size()));
      const auto packed = page.view();
      page.Take(kPackedAtOnce / 8 * width);
      value = AddUpMiniblock(packed, width, base, value, some);
      values = values.subspan(some.size());
    }
  }
}

}  // namespace tokshard
