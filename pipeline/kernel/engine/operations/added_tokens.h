// Finds added tokens in a piece: leftmost first, and the longest of those that start there.
#pragma once

#include "text/byte_set.h"
#include "text/limits.h"
#include "text/token_buffer.h"
#include "text/trie.h"

namespace tokshard {

// Which added tokens are ordinary text. With `special`: the special ones in the ranges, or
// everywhere if there is no range. Without it: any added token in the ranges.
struct PlainText {
  bool special = false;
  // Ranges of all the batch's rows, as (row << 32) + character, sorted by start. An end is never
  // less than the one before, so a range that lies inside an earlier one has that one's end.
  std::span<const int64_t> starts;
  std::span<const int64_t> ends;
  int64_t row = 0;
  // Gets the row and the id of each special token that is left as text.
  std::vector<std::pair<int64_t, int32_t>>* spelled = nullptr;

  // Whether a range shares a character with [start, end). If that is empty, touching it is enough.
  bool Overlaps(int64_t start, int64_t end) const {
    const int64_t base = row << 32, widen = start >= end;
    const auto after = std::lower_bound(starts.begin(), starts.end(), base + end + widen);
    return after != starts.begin() && ends[after - starts.begin() - 1] > base + start - widen;
  }
};

class AddedTokens {
 public:
  enum Flag : uint8_t { kSingleWord = 1, kStripLeft = 2, kStripRight = 4, kSpecial = 8 };

  struct Segment {
    Text text;
    int32_t id;  // kNoId for the text between tokens.
  };

  // A value in `contents` is an index into `ids` and `flags`. `word_chars` is not 0 for the
  // characters that a single-word token may not touch. With `searches_once`, the search goes on
  // from the end of each match. Without, it goes on after the whitespace that a token absorbed, and
  // inside a single-word token that touches a word.
  AddedTokens(Trie contents, std::vector<int32_t> ids, std::vector<uint8_t> flags,
              CharTable word_chars, bool searches_once, bool vector);

  bool empty() const { return ids_.empty(); }
  bool MayStartWith(char byte) const { return first_bytes_.Has(byte); }

  // The segments of `piece`, none of them empty. They live until the next call.
  std::span<const Segment> Split(const Piece& piece, const PlainText& plain, RowLimits& limits);

 private:
  bool TouchesWord(Text text, Text match) const;

  Trie contents_;
  std::vector<int32_t> ids_;
  std::vector<uint8_t> flags_;
  CharTable word_chars_;
  bool searches_once_;
  ByteSet first_bytes_;
  std::vector<Segment> segments_;
};

}  // namespace tokshard
