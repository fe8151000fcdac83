// SentencePiece's precompiled character map, applied as the reference applies it: a grapheme
// cluster under six bytes is looked up whole, and anything else character by character.
#pragma once

#include <optional>

#include "operations/operation.h"
#include "text/byte_set.h"
#include "text/tables.h"

namespace tokshard {

class Precompiled final : public Rewrite {
 public:
  // `units` is a darts-clone double array, whose values point into the NUL-separated
  // `replacements`. `graphemes` holds a bit for each class of Unicode Standard Annex 29.
  Precompiled(std::span<const uint32_t> units, std::string replacements, CharTable graphemes,
              bool vector);

  const Piece& Apply(const Piece& piece, Rewriter& out) override;
  bool Ignores(char ascii) const override { return !stops_.Has(ascii); }

 private:
  // What a character may do.
  enum Traits : uint8_t {
    kMapped = 1,     // It may be replaced with no other character's help.
    kOpensKeys = 2,  // Longer keys start with it.
    kAttaches = 4,   // It may be in one cluster with any character before it.
  };

  struct Found {
    std::optional<Text> replacement = std::nullopt;
    bool goes_on = false;  // Whether the key is the start of others.
    bool is_damaged = false;
  };

  Found Lookup(Text key) const;
  uint8_t TraitsOf(Text character) const;
  std::vector<uint8_t> AllTraits() const;
  const char* FindChange(const char* p, const char* end) const;
  const char* BorderBefore(const char* border, const char* p) const;
  const char* ClusterEnd(const char* p, const char* end) const;

  std::vector<uint32_t> units_;
  std::string replacements_;
  CharTable graphemes_;
  std::vector<uint8_t> traits_;    // By code point, up to U+FFFF.
  std::array<char, 128> swaps_{};  // For ASCII that becomes one other ASCII character, that one.
  ByteSet stops_;                  // The first bytes of the characters that are mapped or attach.
  std::vector<std::pair<uint32_t, char>> patches_;
};

}  // namespace tokshard
