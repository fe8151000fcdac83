// Reads back a page of ids as levels.h and dictionary.h write it. It is no general Parquet reader,
// but it checks every bound, since the file may be damaged.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <vector>

#include "levels.h"

namespace tokshard {

inline void RequireWhole(bool condition) {
  if (!condition) throw std::invalid_argument("a page of ids is damaged");
}

// The bytes of a page that are still to be read.
class UnreadBytes {
 public:
  explicit UnreadBytes(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  size_t size() const { return bytes_.size(); }

  std::span<const uint8_t> Take(size_t count) {
    RequireWhole(count <= bytes_.size());
    return std::exchange(bytes_, bytes_.subspan(count)).first(count);
  }

  uint32_t LittleEndian(size_t count) {
    uint32_t value = 0;
    std::memcpy(&value, Take(count).data(), count);
    return value;
  }

  uint64_t Varint() {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      RequireWhole(shift < 35);
      const uint8_t byte = Take(1)[0];
      value |= uint64_t{byte & 0x7Fu} << shift;
      if (byte < 0x80) return value;
    }
  }

 private:
  std::span<const uint8_t> bytes_;
};

// Reads both sections of levels, which hold nothing but repeated runs.
inline std::vector<int32_t> DecodeLengths(UnreadBytes& page) {
  std::vector<int32_t> lengths;
  for (UnreadBytes repetitions(page.Take(page.LittleEndian(4))); repetitions.size() > 0;) {
    const uint64_t count = repetitions.Varint() >> 1;
    if (repetitions.Take(1)[0] == 0) {
      RequireWhole(count == 1);
      lengths.push_back(1);
    } else {
      RequireWhole(!lengths.empty() && count + lengths.back() < INT32_MAX);
      lengths.back() += static_cast<int32_t>(count);
    }
  }
  // An empty row has one level too, so only its definition level tells it from a row of one id.
  auto row = lengths.begin();
  for (UnreadBytes definitions(page.Take(page.LittleEndian(4))); definitions.size() > 0;) {
    auto levels = static_cast<int64_t>(definitions.Varint() >> 1);
    const bool are_empty = definitions.Take(1)[0] == kEmptyRow;
    for (; levels > 0; ++row) {
      RequireWhole(row != lengths.end());
      levels -= *row;
      if (are_empty) *row = 0;
    }
  }
  return lengths;
}

// Fills `ids` from the page's indices into `dictionary`.
inline void DecodeIds(UnreadBytes page, std::span<const int32_t> dictionary,
                      std::span<int32_t> ids) {
  const size_t width = page.Take(1)[0];
  RequireWhole(width >= 1 && width <= 32);
  const auto look_up = [&](uint64_t index) {
    RequireWhole(index < dictionary.size());
    return dictionary[index];
  };
  const uint64_t mask = (uint64_t{1} << width) - 1;
  while (!ids.empty()) {
    const uint64_t header = page.Varint();
    const bool is_packed = header & 1;
    const size_t count = std::min<size_t>((header >> 1) * (is_packed ? 8 : 1), ids.size());
    if (is_packed) {
      const std::span<const uint8_t> packed = page.Take((header >> 1) * width);
      // Eight bytes are loaded for each index, and fewer for the last few.
      const size_t with_room =
          std::min(count, packed.size() < 8 ? 0 : (packed.size() - 8) * 8 / width);
      const auto unpack = [&](size_t i, size_t bytes) {
        uint64_t word = 0;
        std::memcpy(&word, &packed[i * width / 8], bytes);
        ids[i] = look_up(word >> (i * width % 8) & mask);
      };
      for (size_t i = 0; i < with_room; ++i) unpack(i, 8);
      for (size_t i = with_room; i < count; ++i) {
        unpack(i, std::min<size_t>(8, packed.size() - i * width / 8));
      }
    } else {
      std::fill_n(ids.begin(), count, look_up(page.LittleEndian((width + 7) / 8)));
    }
    ids = ids.subspan(count);
  }
}

}  // namespace tokshard
