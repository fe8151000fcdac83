// A *piece* is a stretch of text on its way to the model. Each of its characters has an *origin*:
// the character of the row that it came from. Origins count characters, not bytes, so a rewrite
// that swaps one character for another, as most do, need not write them down.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "text/utf8.h"

namespace tokshard {

// The row cannot be tokenized. Other rows are not affected.
struct RowFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Every piece is followed by this many readable bytes, so that vector loads may overrun its end.
inline constexpr size_t kPadding = 128;

// Copies padded text to a buffer with as much padding. A short text needs no call and no loop.
inline void CopyPadded(Text text, char* to) {
  if (text.size() <= 32) {
    std::memcpy(to, text.data(), 32);
  } else {
    std::memcpy(to, text.data(), text.size());
  }
}

// One character of the row. Text inserted before a piece's first character came from none: its
// origin is the empty range before that character.
struct Origin {
  uint32_t packed;

  static Origin Of(uint32_t index) { return {index << 1 | 1}; }
  static Origin Before(uint32_t index) { return {index << 1}; }
  uint32_t start() const { return packed >> 1; }
  uint32_t end() const { return (packed + 1) >> 1; }
  bool empty() const { return (packed & 1) == 0; }
};

struct Piece {
  Text text;
  // One for each character. Null when the characters came from `first`, `first + 1`, and so on,
  // except that none came from before `least`. So "▁ab", made from "ab" at 5, has 4 and 5 there.
  const Origin* origins = nullptr;
  int32_t first = 0;
  int32_t least = 0;
  uint32_t source_start = 0;     // Where in the row it started when it was last cut out.
  bool all_inserted = false;     // Whether every origin was empty then.
  bool follows_token = false;    // Whether an added token comes before it. Lost in a slice.
  bool may_be_disturbed = true;  // Not with a file of version 2.0. See Rewriter.

  Origin origin(uint32_t index) const {
    return origins ? origins[index]
                   : Origin::Of(std::max(first + static_cast<int32_t>(index), least));
  }

  bool starts_inserted() const { return origins && origins[0].empty(); }
};

// Gives the index of the character at a byte of padded text, cheaply when calls move through the
// text in order.
class CharCursor {
 public:
  explicit CharCursor(Text text) : at_(text.data()) {}

  // The number of characters that start before p.
  uint32_t CharsBefore(const char* p) {
    if (p >= at_) {
      index_ += CountPaddedChars(Between(at_, p));
    } else {
      index_ -= CountPaddedChars(Between(p, at_));
    }
    at_ = p;
    return index_;
  }

 private:
  const char* at_;
  uint32_t index_ = 0;
};

// Cuts smaller pieces out of a piece.
class Slicer {
 public:
  explicit Slicer(const Piece& whole) : whole_(whole), cursor_(whole.text) {}

  // `text` lies in the piece's text and is not empty.
  [[gnu::always_inline]] Piece operator()(Text text) {
    const uint32_t index = text.data() == whole_.text.data() ? 0 : cursor_.CharsBefore(text.data());
    Piece piece{text, whole_.origins ? whole_.origins + index : nullptr,
                whole_.first + static_cast<int32_t>(index), whole_.least};
    piece.source_start = piece.origin(0).start();
    piece.all_inserted = piece.starts_inserted() && piece.origins[CountChars(text) - 1].empty();
    piece.may_be_disturbed = whole_.may_be_disturbed;
    return piece;
  }

 private:
  const Piece& whole_;
  CharCursor cursor_;
};

}  // namespace tokshard
