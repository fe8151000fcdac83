// Finds where text can be cut with no effect on its tokens. Python proves where that is
// (engine/compiler/cuts.py) and states it as up to eight rules about neighbouring characters.
#pragma once

#include "fast/ties.h"
#include "fast/tile.h"
#include "text/buffer.h"
#include "text/simd.h"
#include "text/tables.h"

namespace tokshard {

class Cuts {
 public:
  // Bit r of a character's value in `rules` says that rule r may cut after it, and bit 8 + r that
  // it may cut before it. A rule in the mask `guarded` also needs one of the ASCII `followers` as
  // the second byte after the cut. The rule in the mask `inner` needs a pair that is not among the
  // `ties`, and only the vector code uses it.
  Cuts(CharTable rules, uint8_t guarded, Text followers, uint8_t inner, Ties ties, bool vector);

  // Whether there is a cut at p, which is inside `text`.
  bool IsCut(Text text, const char* p) const;

  // Sets the tile's bounds, to its cuts and the ends of its pieces.
  void Find(Tile& tile);

 private:
  uint16_t* FindPortably(const Tile& tile, size_t start, size_t end, uint16_t* cuts) const;
  uint16_t* FindByVector(Tile& tile);
  void LookUpLongChars(const char* text, std::span<const uint16_t> starts);
  void AllowInnerCuts(Tile& tile);
  void TabulateAscii();
  void TabulatePairs();

  CharTable rules_;
  uint8_t unguarded_;  // The rules that always hold.
  uint8_t inner_;
  Ties ties_;
  std::array<uint8_t, 256> allowed_;  // The rules in force, by the second byte after the cut.
  bool vector_;

  // `rules_` and `allowed_` for ASCII. Bytes with equal values form a class.
  AsciiTable classes_;
  uint8_t after_by_class_[16] = {};
  uint8_t before_by_class_[16] = {};
  uint8_t allowed_by_class_[16] = {};

  // `rules_` for characters of two and three bytes, with no decoding: the low six bits of the first
  // two bytes choose where a row of 64 values starts, and those of the next byte a value.
  std::vector<uint32_t> rows_;
  std::vector<uint16_t> values_;

  // For each byte of the tile, the rules that may cut after it and before it, and its `allowed_`.
  Buffer<uint8_t> after_;
  Buffer<uint8_t> before_;
  Buffer<uint8_t> allows_;
};

}  // namespace tokshard
