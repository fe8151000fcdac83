#include "bit_packing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

namespace tokshard {
namespace {

static_assert(std::endian::native == std::endian::little, "Parquet's words are little-endian");

// Offsets change width from call to call, so this takes up to 8 bits with no branch on it.
// Eight values are narrowed into a word, and three steps close the gaps between its bytes, its
// pairs of bytes and its halves.
void PackNarrow(const uint32_t* __restrict values, int width, uint8_t* __restrict out) {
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

void PackSixteen(const uint32_t* __restrict values, uint8_t* __restrict out) {
  std::array<uint16_t, kPackedAtOnce> halves;
  std::copy_n(values, kPackedAtOnce, halves.begin());
  std::memcpy(out, halves.data(), sizeof halves);
}

// With the width fixed and the loop unrolled, every shift is a constant.
template <size_t Width>
void PackWide(const uint32_t* __restrict values, uint8_t* __restrict out) {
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

}  // namespace

void PackValues(const uint32_t* values, int width, uint8_t* out) {
  if (width < kNarrowestWide) {
    PackNarrow(values, width, out);
  } else if (width == 16) {
    PackSixteen(values, out);
  } else {
    kWidePackers[width - kNarrowestWide](values, out);
  }
}

}  // namespace tokshard
