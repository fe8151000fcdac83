// Takes text straight to the first tokens of a byte-level BPE model, without writing out its
// spelling. engine/compiler/byte_spelling.py says why a character's own merges can be done ahead.
#pragma once

#include "model.h"
#include "output.h"

namespace tokshard {

class ByteSpelling {
 public:
  // A character's value in `joins` holds the number of its own merges in bits 0-1, whether the
  // token that they make comes second in bit 2, and that token above. Its value in `hazards` holds
  // two indices into `hazard_sets`: for the byte after it, and 16 bits up for the byte before.
  ByteSpelling(std::span<const int32_t> byte_ids, Vocabulary whole_words, CharTable joins,
               CharTable hazards, std::vector<uint64_t> hazard_sets);

  // Appends the tokens that are yet to be merged. Returns false, having done nothing, if a byte has
  // no token.
  bool Spell(const Piece& piece, Output& out) const;

 private:
  std::vector<int32_t> byte_ids_;
  Vocabulary whole_words_;
  CharTable joins_;
  CharTable hazards_;
  std::vector<uint64_t> hazard_sets_;
};

}  // namespace tokshard
