// Packs values of `width` bits each, lowest bits first. The loops are plain enough for the
// compiler to vectorize with any machine's baseline instructions.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

namespace tokshard {

// Values are packed this many at a time, which makes a whole number of words at any width.
inline constexpr size_t kPackedAtOnce = 64;

// The bytes after its own that packing may overwrite.
inline constexpr size_t kPackingSpill = 8;

static_assert(std::endian::native == std::endian::little, "Parquet's words are little-endian");

// Offsets change width from call to call, so this takes up to 8 bits with no branch on it.
// Eight values are narrowed into a word, and three steps close the gaps between its bytes, its
// pairs of bytes and its halves.
inline void PackNarrow(const uint32_t* __restrict values, int width, uint8_t* __restrict out) {
  std::array<uint8_t, kPackedAtOnce> bytes;
  std::copy_n(values, kPackedAtOnce, bytes.begin());
  auto words = std::bit_cast<std::array<uint64_t, kPackedAtOnce / 8>>(bytes);
  const auto close_gaps = [](uint64_t word, uint64_t lower, int gap) {
    return (word & lower) | (word & ~lower) >> gap;
  };
  const int gap = 8 - width;
#pragma GCC unroll 1  // Unrolled first, the loop would stay scalar.
  for (uint64_t& word : words) {
    word = close_gaps(word, 0x00FF00FF00FF00FF, gap);
    word = close_gaps(word, 0x0000FFFF0000FFFF, 2 * gap);
    word = close_gaps(word, 0x00000000FFFFFFFF, 4 * gap);
  }
  for (size_t i = 0; i < words.size(); ++i) std::memcpy(out + i * width, &words[i], 8);
}

inline void PackSixteen(const uint32_t* __restrict values, uint8_t* __restrict out) {
  std::array<uint16_t, kPackedAtOnce> halves;
  std::copy_n(values, kPackedAtOnce, halves.begin());
  std::memcpy(out, halves.data(), sizeof halves);
}

// With the width fixed and the loop unrolled, every shift is a constant.
template <size_t Width>
inline void PackWide(const uint32_t* __restrict values, uint8_t* __restrict out) {
  uint64_t word = 0;
#pragma GCC unroll 64
  for (size_t i = 0; i < kPackedAtOnce; ++i) {
    const size_t shift = i * Width % 32;
    word |= uint64_t{values[i]} << shift;
    if (shift + Width >= 32) {
      std::memcpy(out + i * Width / 32 * 4, &word, 4);
      word >>= 32;
    }
  }
}

constexpr int kNarrowestWide = 9;
constexpr auto kWidePackers = []<size_t... Index>(std::index_sequence<Index...>) {
  return std::array{&PackWide<kNarrowestWide + Index>...};
}(std::make_index_sequence<33 - kNarrowestWide>());

// Packs kPackedAtOnce values, each below 2^width, into 8 * width bytes. The width is 0 to 32.
inline void PackValues(const uint32_t* values, int width, uint8_t* out) {
  if (width < kNarrowestWide) {
    PackNarrow(values, width, out);
  } else if (width == 16) {
    PackSixteen(values, out);
  } else {
    kWidePackers[width - kNarrowestWide](values, out);
  }
}

}  // namespace tokshard
