// The two shapes in which Python hands over data: a value for each code point, and strings.
#pragma once

#include <algorithm>
#include <span>
#include <stdexcept>
#include <vector>

#include "text/utf8.h"

namespace tokshard {

struct BadTable : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// Tables are checked when they are built, so that the loops can index them without checks.
inline void Require(bool condition, const char* what) {
  if (!condition) throw BadTable(what);
}

// A value for each code point, in blocks of 256. Neighbouring uniform blocks share their storage.
class CharTable {
 public:
  // Code points from starts[i] up to the next start have values[i].
  CharTable(std::span<const uint32_t> starts, std::span<const uint32_t> values);

  uint32_t operator[](uint32_t c) const { return values_[blocks_[c >> 8] + (c & 255)]; }
  uint32_t Ascii(char c) const { return values_[Byte(c)]; }
  uint32_t max() const { return max_; }

  // Whether a character whose value has a bit of `mask` starts with this byte.
  bool AnyStartsWith(uint8_t lead, uint32_t mask = UINT32_MAX) const;

 private:
  std::vector<uint32_t> blocks_;
  std::vector<uint32_t> values_;
  uint32_t max_ = 0;
};

class Strings {
 public:
  // String i is data[bounds[i]:bounds[i + 1]], and is valid UTF-8.
  Strings(Text data, std::span<const uint32_t> bounds);

  size_t size() const { return bounds_.size() - 1; }
  Text operator[](size_t i) const {
    return {data_.data() + bounds_[i], bounds_[i + 1] - bounds_[i]};
  }

 private:
  std::string data_;
  std::vector<uint32_t> bounds_;
};

}  // namespace tokshard
