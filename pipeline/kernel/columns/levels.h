// The repetition and definition levels of a list column with no nulls. A general writer works
// them out value by value; here they follow from the rows' lengths alone.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "page_bytes.h"

namespace tokshard {

constexpr uint32_t kEmptyRow = 1;  // The definition level of a list that is there but empty.

// A row is level 0 and then level 1 for each further value.
inline void ListRepetitions(std::span<const int32_t> lengths, PageBytes& out) {
  for (const int32_t length : lengths) {
    out.RepeatedRun(0, 1, 1);
    out.RepeatedRun(1, std::max(length, 1) - 1, 1);
  }
}

// A row is 0 2 1 2 1 2 ... At two bits a level that is one byte over and over, so the row is a
// memset. An empty row takes a single level, which shifts the pattern for those after it.
inline void PairRepetitions(std::span<const int32_t> lengths, PageBytes& out) {
  const auto levels_of = [](int32_t length) { return std::max<size_t>(2 * size_t(length), 1); };
  size_t total = 0;
  for (const int32_t length : lengths) total += levels_of(length);
  const size_t eights = (total + 7) / 8;
  out.PackedRunHeader(eights);
  uint8_t* bytes = out.Extend(2 * eights);
  std::fill_n(bytes, 2 * eights, 0);
  size_t level = 0;
  for (const int32_t length : lengths) {
    const size_t end = level + levels_of(length);
    const uint8_t pattern = level % 2 == 0 ? 0b10'01'10'01 : 0b01'10'01'10;
    const unsigned shift = level % 4 * 2;
    const unsigned earlier_rows = bytes[level / 4] & ((1u << shift) - 1);
    std::fill(bytes + level / 4, bytes + (end + 3) / 4, pattern);
    bytes[level / 4] = static_cast<uint8_t>(earlier_rows | (pattern & 0xFCu << shift));
    level = end;
  }
}

inline void Definitions(std::span<const int32_t> lengths, bool pairs, PageBytes& out) {
  const uint32_t present = pairs ? 5 : 3;
  const int width = std::bit_width(present);
  for (size_t row = 0; row < lengths.size();) {
    size_t values = 0, empty_rows = 0;
    for (; row < lengths.size() && lengths[row] > 0; ++row) values += lengths[row];
    for (; row < lengths.size() && lengths[row] == 0; ++row) ++empty_rows;
    out.RepeatedRun(present, pairs ? 2 * values : values, width);
    out.RepeatedRun(kEmptyRow, empty_rows, width);
  }
}

template <typename Write>
inline void WithSizeInFront(PageBytes& out, Write write) {
  const size_t start = out.size();
  out.Extend(4);
  write();
  const auto size = static_cast<uint32_t>(out.size() - start - 4);
  std::memcpy(&out[start], &size, 4);
}

// Both sections of a version 1 data page, for rows that are lists of values or, if `pairs`,
// lists of two-value lists. Every level of nesting is declared optional, as pyarrow declares it.
inline PageBytes EncodeLevels(std::span<const int32_t> lengths, bool pairs) {
  if (std::ranges::any_of(lengths, [](int32_t length) { return length < 0; })) {
    throw std::invalid_argument("a row's length is negative");
  }
  PageBytes out;
  WithSizeInFront(out, [&] { (pairs ? PairRepetitions : ListRepetitions)(lengths, out); });
  WithSizeInFront(out, [&] { Definitions(lengths, pairs, out); });
  return out;
}

}  // namespace tokshard
