// Replaces single characters, each by any number of others.
#pragma once

#include "operations/operation.h"
#include "text/byte_set.h"
#include "text/simd.h"
#include "text/tables.h"

namespace tokshard {

class CharMap final : public Rewrite {
 public:
  // A character with value v in `table` becomes replacements[v - 1]; with 0 it stays. The value
  // replacements.size() + 1 marks a character that a fused map cannot handle.
  CharMap(CharTable table, Strings replacements, Rewriter::Kind kind, bool vector);

  const Piece& Apply(const Piece& piece, Rewriter& out) override {
    const Piece* const result = TryApply(piece, out);
    Require(result, "a character map lacks a character");
    return *result;
  }

  bool Ignores(char ascii) const override { return !first_bytes_.Has(ascii); }

  // Gives null if the text has a character that the map cannot handle.
  const Piece* TryApply(const Piece& piece, Rewriter& out);

 private:
  // A replacement that is copied whole, with no loop and no branch.
  struct Short {
    static constexpr uint8_t kMostChars = 4, kUnfit = 0xFF;

    void Set(Text replacement);

    std::array<char, 14> bytes;
    uint8_t size;
    uint8_t chars;  // kUnfit if it is too long, or the map cannot handle the character.
  };

  const char* FindChange(const char* p, const char* end) const;
  size_t MapAscii(const char* p, size_t size, char* to) const;
  template <bool kSpread>
  const char* MapStretch(const char* p, const char* end, Rewriter& out) const;

  CharTable table_;
  Strings replacements_;
  Rewriter::Kind kind_;
  ByteSet first_bytes_;
  std::vector<Short> shorts_;  // By table value.
  std::array<Short, 128> ascii_shorts_;
  AsciiTable to_ascii_;  // What each character becomes, or 0x80 unless that is one ASCII character.
  [[maybe_unused]] bool vector_;
};

}  // namespace tokshard
