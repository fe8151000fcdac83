// Counts the characters of UTF-8 texts, several times as fast as Arrow's utf8_length.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>

#include "../engine/text/utf8.h"

namespace tokshard {

// Text i is `bytes` from `starts[i]` up to `starts[i + 1]`.
inline void CountCharsOfEach(std::span<const int8_t> bytes, std::span<const int64_t> starts,
                             std::span<int64_t> counts) {
  if (starts.size() != counts.size() + 1) throw std::invalid_argument("each text needs a start");
  const Text all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  for (size_t i = 0; i < counts.size(); ++i) {
    if (starts[i] < 0 || starts[i] > starts[i + 1] || starts[i + 1] > std::ssize(bytes)) {
      throw std::invalid_argument("a text lies outside the bytes");
    }
    counts[i] = CountChars(all.substr(starts[i], starts[i + 1] - starts[i]));
  }
}

}  // namespace tokshard
