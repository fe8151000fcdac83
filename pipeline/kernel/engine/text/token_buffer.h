// The columns of tokens that the kernel appends to.
#pragma once

#include <vector>

#include "text/buffer.h"
#include "text/piece.h"

namespace tokshard {

inline constexpr int32_t kNoId = -1;

struct Span {
  int32_t start;
  int32_t end;
};

// A span within a chunk of at most 255 bytes.
struct ShortSpan {
  uint8_t start;
  uint8_t end;
};

inline Span SpanOf(const Piece& piece, uint32_t first_char, uint32_t last_char) {
  return {static_cast<int32_t>(piece.origin(first_char).start()),
          static_cast<int32_t>(piece.origin(last_char).end())};
}

// The spaces at the two ends of a token's string, which offset trimming takes off its span.
struct Margins {
  int32_t leading = 0;
  int32_t trailing = 0;
};

inline Margins MarginsOf(Text token) {
  auto is_space = [](uint32_t c) { return c == ByteLevelChar(' ') || IsWhitespace(c); };
  Margins margins;
  for (const char* p = token.data(); p < End(token) && is_space(Decode(p));) ++margins.leading;
  for (const char* p = End(token); p > token.data() && is_space(CharAt(p = Previous(p)));) {
    ++margins.trailing;
  }
  return margins;
}

struct TokenBuffer {
  Buffer<int32_t> ids;
  Buffer<Span> offsets;
  Buffer<int32_t> words;
  size_t size = 0;
  size_t offsets_from = 0;  // The token that offsets[0] is for. Unwanted offsets are not kept.
  bool with_offsets = true;
  bool with_words = false;
  bool trims = false;
  bool may_trim = false;  // Whether `trims` is set for any batch.
  uint32_t dropped = 0;   // The characters of the current row that the model left out.
  std::vector<std::pair<int32_t, Margins>> verbatim;

  Span* offset(size_t index) const { return offsets.data() + (index - offsets_from); }

  void Reserve(size_t more) {
    ids.Reserve(size + more, size);
    offsets.Reserve(size - offsets_from + more, size - offsets_from);
  }

  // Needs room from Reserve.
  void Add(int32_t id, Span span) {
    ids[size] = id;
    *offset(size++) = span;
  }

  void Append(int32_t id, Span span, int32_t word) {
    Reserve(1);
    Add(id, span);
    SetWords(size - 1, word);
  }

  // The id to write for a token whose string is `text`, not the vocabulary's string for `id`. If
  // offsets are to be trimmed, that is ~(an index into `verbatim`), and trimming puts `id` back.
  int32_t Verbatim(int32_t id, Text text) {
    if (!trims) return id;
    verbatim.emplace_back(id, MarginsOf(text));
    return -static_cast<int32_t>(verbatim.size());
  }

  void SetWords(size_t from, int32_t value) {
    if (!with_words) return;
    words.Reserve(size, from);
    std::fill(words.data() + from, words.data() + size, value);
  }
};

}  // namespace tokshard
