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
  if (!condition) throw std::invalid_argument("a page of tokens is damaged");
}

// The eight bytes from `start` on. Those beyond the end count as 0.
inline uint64_t WordAt(std::span<const uint8_t> bytes, size_t start) {
  const auto from = bytes.subspan(start);
  uint64_t word = 0;
  from.size() >= 8 ? std::memcpy(&word, from.data(), 8)
                   : std::memcpy(&word, from.data(), from.size());
  return word;
}

// The bytes of a page that are still to be read.
class UnreadBytes {
 public:
  explicit UnreadBytes(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  size_t size() const { return bytes_.size(); }
  std::span<const uint8_t> view() const { return bytes_; }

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

  // The two's complement of the number.
  uint32_t SignedVarint() {
    const uint64_t zigzag = Varint();
    return static_cast<uint32_t>(zigzag >> 1 ^ -(zigzag & 1));
  }

 private:
  std::span<const uint8_t> bytes_;
};

// Reads both sections of levels, which hold nothing but repeated runs.
inline std::vector<int32_t> DecodeLengths(UnreadBytes page) {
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

// Some neighbouring indices into the dictionary: bit-packed, or one index that is repeated.
struct IndexRun {
  size_t count;
  size_t width;
  std::span<const uint8_t> packed;  // Empty if the run repeats `repeated`.
  uint32_t repeated;

  uint32_t operator[](size_t i) const {
    if (packed.empty()) return repeated;
    const uint64_t word = WordAt(packed, i * width / 8);
    return static_cast<uint32_t>(word >> (i * width % 8) & ((uint64_t{1} << width) - 1));
  }
};

// The runs that follow a page's levels. The last may be padded beyond the page's last id.
class IndexRuns {
 public:
  explicit IndexRuns(UnreadBytes page) : page_(page), width_(page_.Take(1)[0]) {
    RequireWhole(width_ >= 1 && width_ <= 32);
  }

  IndexRun Next() {
    const uint64_t header = page_.Varint();
    const size_t size = header >> 1;
    if (header & 1) return {size * 8, width_, page_.Take(size * width_), 0};
    return {size, width_, {}, page_.LittleEndian((width_ + 7) / 8)};
  }

 private:
  UnreadBytes page_;
  size_t width_;
};

template <typename Id>
Id LookUp(std::span<const Id> dictionary, uint32_t index) {
  RequireWhole(index < dictionary.size());
  return dictionary[index];
}

// Fills `ids` with all the page's ids.
template <typename Id>
void DecodeIds(IndexRuns runs, std::span<const Id> dictionary, std::span<Id> ids) {
  while (!ids.empty()) {
    const IndexRun run = runs.Next();
    const size_t count = std::min(run.count, ids.size());
    size_t i = 0;
    if (run.packed.empty()) {
      std::fill_n(ids.begin(), count, LookUp(dictionary, run.repeated));
      i = count;
    } else if (run.width == 16) {  // The usual width needs no shifts.
      for (; i + 8 <= count; i += 8) {
        std::array<Id, 8> eight;  // Stored at once.
#pragma GCC unroll 8
        for (size_t j = 0; j < 8; ++j) {
          uint16_t index;
          std::memcpy(&index, &run.packed[2 * (i + j)], 2);
          eight[j] = LookUp(dictionary, index);
        }
        std::memcpy(&ids[i], &eight, sizeof eight);
      }
    }
    for (; i < count; ++i) ids[i] = LookUp(dictionary, run[i]);
    ids = ids.subspan(count);
  }
}

// The last id of each of the page's rows, except those that are empty.
inline std::vector<int32_t> LastIds(IndexRuns runs, std::span<const int32_t> dictionary,
                                    std::span<const int32_t> row_lengths) {
  std::vector<int32_t> ids;
  IndexRun run{};
  size_t row_end = 0;  // Counted from the start of `run`.
  for (const int32_t length : row_lengths) {
    if (length <= 0) continue;
    for (row_end += length; row_end > run.count; run = runs.Next()) row_end -= run.count;
    ids.push_back(LookUp(dictionary, run[row_end - 1]));
  }
  return ids;
}

}  // namespace tokshard
