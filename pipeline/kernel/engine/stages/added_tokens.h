// Finds added tokens in a piece: leftmost first, and the longest of those that start there.
#pragma once

#include <bitset>

#include "models/model.h"
#include "text/byte_set.h"
#include "text/limits.h"

namespace tokshard {

class AddedTokens {
 public:
  enum Flag : uint8_t { kSingleWord = 1, kStripLeft = 2, kStripRight = 4, kSpecial = 8 };

  struct Segment {
    Text text;
    int32_t id;  // kNoId for the text between tokens.
  };

  // `word_chars` is not 0 for the characters that a single-word token may not touch.
  AddedTokens(const Strings& contents, std::span<const int32_t> ids, std::span<const uint8_t> flags,
              CharTable word_chars, bool vector);

  // The parts of `text`, none of them empty. They live until the next call.
  std::span<const Segment> Split(Text text, bool plain_special, RowLimits& limits);

 private:
  bool TouchesWord(Text text, Text match) const;

  Vocabulary tokens_;
  std::vector<uint8_t> flags_;
  CharTable word_chars_;
  std::bitset<1 << 16> first_pairs_;
  ByteSet first_bytes_;
  std::vector<Segment> segments_;
};

}  // namespace tokshard
