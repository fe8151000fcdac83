// Counts the characters of UTF-8 texts, several times as fast as Arrow's utf8_length.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <stdexcept>

namespace tokshard {

inline int64_t CountCharacters(std::span<const int8_t> text) {
  // Sums of 8 bits let the compiler add a whole vector of bytes at once. They hold up to 255.
  constexpr size_t kBytesInASum = 224;
  int64_t count = 0;
  while (!text.empty()) {
    const size_t size = std::min(text.size(), kBytesInASum);
    uint8_t sum = 0;
    // As an int8, a byte that continues a character is below -64.
    for (const int8_t byte : text.first(size)) sum += byte >= -64;
    count += sum;
    text = text.subspan(size);
  }
  return count;
}

// Text i is `bytes` from `starts[i]` up to `starts[i + 1]`.
inline void CountCharactersOfEach(std::span<const int8_t> bytes, std::span<const int64_t> starts,
                                  std::span<int64_t> counts) {
  if (starts.size() != counts.size() + 1) throw std::invalid_argument("each text needs a start");
  for (size_t i = 0; i < counts.size(); ++i) {
    if (starts[i] < 0 || starts[i] > starts[i + 1] || starts[i + 1] > std::ssize(bytes)) {
      throw std::invalid_argument("a text lies outside the bytes");
    }
    counts[i] = CountCharacters(bytes.subspan(starts[i], starts[i + 1] - starts[i]));
  }
}

}  // namespace tokshard
