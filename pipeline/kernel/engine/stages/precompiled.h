// SentencePiece's precompiled character map, applied as the reference applies it: a grapheme
// cluster under six bytes is looked up whole, and anything else character by character.
#pragma once

#include <optional>

#include "stages/stage.h"
#include "text/byte_set.h"
#include "text/tables.h"

namespace tokshard {

class Precompiled final : public Rewrite {
 public:
  // `units` is a darts-clone double array, whose values point into the NUL-separated
  // `replacements`. `graphemes` holds a bit for each class of Unicode Standard Annex 29.
  Precompiled(std::span<const uint32_t> units, std::string replacements, CharTable graphemes,
              bool vector);

  Piece Apply(const Piece& piece, Rewriter& out) override;

 private:
  std::optional<Text> Lookup(Text key) const;
  const char* ClusterEnd(const char* p, const char* end) const;

  std::vector<uint32_t> units_;
  std::string replacements_;
  CharTable graphemes_;
  ByteSet stops_;
};

}  // namespace tokshard
