// Takes text straight to the first tokens of a byte-level BPE model, without writing out its
// spelling. engine/compiler/byte_spelling.py says why a character's own merges can be done ahead.
#pragma once

#include <bitset>

#include "models/model.h"
#include "text/token_buffer.h"

namespace tokshard {

class ByteSpelling {
 public:
  // A character's value in `joins` holds the number of its own merges in bits 0-1, whether the
  // token that they make comes second in bit 2, an index into `hazards` in bits 3-12, and that
  // token's id from bit 13. `hazards` holds pairs of sets: of the bytes before the character, and
  // of those after it, that forbid joining ahead.
  ByteSpelling(std::span<const int32_t> byte_ids, const Strings& whole_words,
               std::span<const int32_t> whole_ids, CharTable joins, std::vector<uint64_t> hazards);

  // Appends the tokens that are yet to be merged. Returns false, having done nothing, if a byte has
  // no token.
  bool Spell(const Piece& piece, TokenBuffer& out) const;

 private:
  std::vector<int32_t> byte_ids_;
  Vocabulary whole_words_;
  std::bitset<1 << 16> whole_sketches_;  // Hashes of those words, to spare most searches.
  CharTable joins_;
  std::vector<uint64_t> hazards_;
};

}  // namespace tokshard
