// UTF-8 primitives. Text is validated once, on entry; all else here assumes valid text.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tokshard {

static_assert(std::endian::native == std::endian::little);

using Text = std::string_view;

inline constexpr uint32_t kCodePoints = 0x110000;
inline constexpr uint64_t kHighBits = 0x8080808080808080, kLowBits = 0x0101010101010101;

inline uint8_t Byte(char c) { return static_cast<uint8_t>(c); }
inline bool IsAscii(char c) { return Byte(c) < 0x80; }
inline bool IsContinuation(char c) { return (Byte(c) & 0xC0) == 0x80; }

inline uint64_t Load64(const void* p) {
  uint64_t word;
  std::memcpy(&word, p, sizeof word);
  return word;
}

// The size of the character that starts with this byte.
inline uint32_t CharSize(char lead) {
  return IsAscii(lead) ? 1 : static_cast<uint32_t>(std::countl_one(Byte(lead)));
}

// Reads one character and moves past it.
inline uint32_t Decode(const char*& p) {
  const uint32_t lead = Byte(*p++);
  if (lead < 0x80) return lead;
  uint32_t tail = Byte(*p++) & 0x3F;
  if (lead < 0xE0) return (lead & 0x1F) << 6 | tail;
  tail = tail << 6 | (Byte(*p++) & 0x3F);
  if (lead < 0xF0) return (lead & 0x0F) << 12 | tail;
  return (lead & 0x07) << 18 | tail << 6 | (Byte(*p++) & 0x3F);
}

inline uint32_t CharAt(const char* p) { return Decode(p); }

// The start of the character that ends at p.
inline const char* Previous(const char* p) {
  do --p;
  while (IsContinuation(*p));
  return p;
}

inline void Append(std::string& text, uint32_t c) {
  if (c < 0x80) {
    text.push_back(static_cast<char>(c));
    return;
  }
  const int tail = c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>(0xFF80 >> tail | c >> 6 * tail));
  for (int i = tail; i-- > 0;) text.push_back(static_cast<char>(0x80 | (c >> 6 * i & 0x3F)));
}

inline Text Between(const char* begin, const char* end) {
  return {begin, static_cast<size_t>(end - begin)};
}

inline const char* End(Text text) { return text.data() + text.size(); }

// The first code point up to U+FFFF whose UTF-8 starts with this byte, and how many there are.
inline std::pair<uint32_t, uint32_t> CharsStartingWith(uint8_t lead) {
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC2 || lead >= 0xF0) return {0, 0};
  if (lead == 0xE0) return {0x800, 0x800};
  return lead < 0xE0 ? std::pair((lead & 0x1F) << 6, 1 << 6)
                     : std::pair((lead & 0x0F) << 12, 1 << 12);
}

// 1 in each byte of `word` that starts a character, and 0 in the others.
inline uint64_t CharStarts(uint64_t word) { return (~word >> 7 | word >> 6) & kLowBits; }

// The number of characters that start in `text`.
inline uint32_t CountChars(Text text) {
  size_t chars = 0, i = 0;
  for (; i + 128 <= text.size(); i += 128) {
    uint8_t starts = 0;  // A byte, so that the compiler adds sixteen at a time.
    for (size_t k = 0; k < 128; ++k) starts += static_cast<int8_t>(text[i + k]) >= -64;
    chars += starts;
  }
  for (; i + 8 <= text.size(); i += 8) chars += CharStarts(Load64(&text[i])) * kLowBits >> 56;
  for (; i < text.size(); ++i) chars += !IsContinuation(text[i]);
  return static_cast<uint32_t>(chars);
}

// The same, with fewer branches, for text after which eight bytes can be read.
inline uint32_t CountPaddedChars(Text text) {
  if (text.size() >= 256) return CountChars(text);
  uint64_t starts = 0;
  size_t i = 0;
  for (; i + 8 <= text.size(); i += 8) starts += CharStarts(Load64(&text[i]));
  starts += CharStarts(Load64(text.data() + i)) & ((uint64_t{1} << text.size() % 8 * 8) - 1);
  return static_cast<uint32_t>(starts * kLowBits >> 56);
}

// Unicode's White_Space property, unchanged since version 6.3.
inline bool IsWhitespace(uint32_t c) {
  if (c < 0x80) return c == ' ' || (c >= '\t' && c <= '\r');
  return c == 0x85 || c == 0xA0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 ||
         c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

// The end of the whitespace that starts at p.
inline const char* SkipWhitespace(const char* p, const char* end) {
  while (p < end && IsWhitespace(CharAt(p))) p += CharSize(*p);
  return p;
}

// The start of the whitespace that ends at p.
inline const char* SkipWhitespaceBack(const char* begin, const char* p) {
  while (p > begin && IsWhitespace(CharAt(Previous(p)))) p = Previous(p);
  return p;
}

// The character that stands for a byte in byte-level vocabularies.
inline uint32_t ByteLevelChar(uint8_t byte) {
  if (byte <= 0x20) return 0x100 + byte;
  if (byte >= 0x7F && byte <= 0xA0) return 0x121 + (byte - 0x7F);
  return byte == 0xAD ? 0x143 : byte;
}

// The length of the longest prefix of `text` that is valid UTF-8.
size_t ValidPrefix(Text text, bool vector = false);

// The indices of the rows that are not valid UTF-8. Row i is data[bounds[i]:bounds[i + 1]].
template <typename Bound>
std::vector<int64_t> InvalidRows(Text data, std::span<const Bound> bounds, bool vector) {
  constexpr Bound kRunBytes = 1 << 16;
  auto slice = [&](size_t from, size_t to) {
    return data.substr(bounds[from], bounds[to] - bounds[from]);
  };
  std::vector<int64_t> invalid;
  for (size_t from = 0, to; from + 1 < bounds.size(); from = to) {
    // Short rows are checked many at a time. If that text is valid, then so is each row, unless one
    // starts in the middle of a character.
    bool suspect = false;
    for (to = from + 1; to + 1 < bounds.size() && bounds[to] - bounds[from] < kRunBytes; ++to) {
      suspect |= bounds[to] < bounds.back() && IsContinuation(data[bounds[to]]);
    }
    if (!suspect && ValidPrefix(slice(from, to), vector) == slice(from, to).size()) continue;
    for (size_t row = from; row < to; ++row) {
      const Text text = slice(row, row + 1);
      if (ValidPrefix(text, vector) < text.size()) invalid.push_back(static_cast<int64_t>(row));
    }
  }
  return invalid;
}

}  // namespace tokshard
