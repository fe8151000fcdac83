// The primitives of Parquet's encodings: varints, runs and bit-packing.
// The format is described in Encodings.md of apache/parquet-format.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "bit_packing.h"

namespace tokshard {

// A page's values, in the stretches in which they arrived. The bytes never depend on where those
// end.
template <typename T>
using Stretches = std::vector<std::span<const T>>;

template <typename T>
size_t TotalSize(const Stretches<T>& stretches) {
  size_t total = 0;
  for (const auto& stretch : stretches) total += stretch.size();
  return total;
}

// A growing string of encoded bytes. Unlike a vector, it does not clear what it adds.
class PageBytes {
 public:
  std::span<const uint8_t> view() const { return {bytes_.get(), size_}; }
  size_t size() const { return size_; }
  uint8_t& operator[](size_t at) { return bytes_[at]; }

  void Reserve(size_t count) {
    if (size_ + count + kPackingSpill <= capacity_) return;
    capacity_ = std::max(size_ + count + kPackingSpill, 2 * capacity_);
    auto larger = std::make_unique_for_overwrite<uint8_t[]>(capacity_);
    std::copy_n(bytes_.get(), size_, larger.get());
    bytes_ = std::move(larger);
  }

  // Appends `count` bytes, all of which the caller must set.
  uint8_t* Extend(size_t count) {
    Reserve(count);
    size_ += count;
    return &bytes_[size_ - count];
  }

  void Trim(size_t count) { size_ -= count; }

  void Byte(uint8_t value) { *Extend(1) = value; }

  void Varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) Byte(static_cast<uint8_t>(value | 0x80));
    Byte(static_cast<uint8_t>(value));
  }

  void SignedVarint(int32_t value) {
    Varint(static_cast<uint32_t>(value) << 1 ^ static_cast<uint32_t>(value >> 31));
  }

  // `values` is a multiple of kPackedAtOnce values, each value below 2^width.
  void Pack(std::span<const uint32_t> values, int width) {
    uint8_t* out = Extend(values.size() / 8 * width);
    for (size_t i = 0; i < values.size(); i += kPackedAtOnce) {
      PackValues(&values[i], width, out + i / 8 * width);
    }
  }

  // The two kinds of run in the RLE/bit-packing hybrid.
  void RepeatedRun(uint32_t value, size_t count, int width) {
    if (count == 0) return;
    Varint(count << 1);
    for (int bit = 0; bit < width; bit += 8) Byte(static_cast<uint8_t>(value >> bit));
  }
  void PackedRunHeader(size_t eights) { Varint(eights << 1 | 1); }

 private:
  std::unique_ptr<uint8_t[]> bytes_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace tokshard
