// Finds the places where text can be cut with no effect on its tokens. Python proves which those
// are (engine/compiler/cuts.py) and states them as up to eight rules about neighbouring characters.
#pragma once

#include "byte_set.h"
#include "tables.h"

namespace tokshard {

class Cuts {
 public:
  // Bit r of a character's value in `rules` says that rule r may cut after it, and bit 8 + r that
  // it may cut before it. A rule in the mask `guarded` also needs one of the ASCII `followers` as
  // the second byte after the cut.
  Cuts(CharTable rules, uint8_t guarded, Text followers, bool vector);

  // Writes the cuts in [from, to) of `text`, where 0 < from, and returns the end of what it wrote.
  // `cuts` needs room for to - from + 8 values.
  uint32_t* Find(Text text, uint32_t from, uint32_t to, uint32_t* cuts) const;

 private:
  uint32_t* FindPortably(Text text, uint32_t from, uint32_t to, uint32_t* cuts) const;
  uint32_t* FindAvx2(Text text, uint32_t from, uint32_t to, uint32_t* cuts) const;

  CharTable rules_;
  uint8_t guarded_;
  ByteSet followers_;
  std::array<uint8_t, 256> allowed_;  // The rules in force, by the second byte after the cut.
  bool vector_;

  // The ASCII part of the two halves of `rules_`, each row of 16 XORed with the row before.
  uint8_t after_steps_[8][16];
  uint8_t before_steps_[8][16];
};

}  // namespace tokshard
