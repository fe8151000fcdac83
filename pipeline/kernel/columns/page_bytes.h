// The primitives of Parquet's encodings: varints, runs and bit-packing.
// The format is described in Encodings.md of apache/parquet-format.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace tokshard {

static_assert(std::endian::native == std::endian::little, "Parquet's words are little-endian");

// A page's values, in the stretches in which they arrived. The bytes never depend on the cuts.
template <typename T>
using Stretches = std::vector<std::span<const T>>;

template <typename T>
size_t TotalSize(const Stretches<T>& stretches) {
  size_t total = 0;
  for (const auto& stretch : stretches) total += stretch.size();
  return total;
}

// Values are bit-packed this many at a time, which makes a whole number of words at any width.
inline constexpr size_t kGroup = 32;

// With the width fixed and the loop unrolled, every shift is a constant and no branch is left.
template <size_t Width>
void PackGroup(const uint32_t* __restrict values, uint8_t* __restrict out) {
  uint64_t word = 0;
#pragma GCC unroll 32
  for (size_t i = 0; i < kGroup; ++i) {
    const size_t shift = i * Width % 32;
    word |= uint64_t{values[i]} << shift;
    if (shift + Width >= 32) {
      std::memcpy(out + i * Width / 32 * 4, &word, 4);
      word >>= 32;
    }
  }
}

inline constexpr auto kPackers = []<size_t... Width>(std::index_sequence<Width...>) {
  return std::array{&PackGroup<Width>...};
}(std::make_index_sequence<33>());

// A growing string of encoded bytes.
class PageBytes {
 public:
  std::span<const uint8_t> view() const { return {bytes_.data(), size_}; }
  size_t size() const { return size_; }
  uint8_t& operator[](size_t at) { return bytes_[at]; }

  // Appends `count` zero bytes for the caller to fill.
  uint8_t* Extend(size_t count) {
    if (size_ + count > bytes_.size()) bytes_.resize(size_ + count + kSlack);
    size_ += count;
    return bytes_.data() + size_ - count;
  }

  void Byte(uint8_t value) { *Extend(1) = value; }

  void Varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) Byte(static_cast<uint8_t>(value | 0x80));
    Byte(static_cast<uint8_t>(value));
  }

  void SignedVarint(int32_t value) {
    Varint(static_cast<uint32_t>(value) << 1 ^ static_cast<uint32_t>(value >> 31));
  }

  // `values` is whole groups, each value below 2^width.
  void Pack(std::span<const uint32_t> values, int width) {
    uint8_t* out = Extend(values.size() / 8 * width);
    for (size_t i = 0; i < values.size(); i += kGroup, out += kGroup / 8 * width) {
      kPackers[width](&values[i], out);
    }
  }

  // The two kinds of run in the RLE/bit-packing hybrid.
  void RepeatedRun(uint32_t value, size_t count, int width) {
    if (count == 0) return;
    Varint(count << 1);
    for (int bit = 0; bit < width; bit += 8) Byte(static_cast<uint8_t>(value >> bit));
  }
  void PackedRunHeader(size_t eights) { Varint(eights << 1 | 1); }

  // Drops the last bytes for good: nothing may be appended afterwards.
  void Trim(size_t count) { size_ -= count; }

 private:
  static constexpr size_t kSlack = 4096;  // So that most appends skip `resize`.
  std::vector<uint8_t> bytes_;
  size_t size_ = 0;
};

}  // namespace tokshard
