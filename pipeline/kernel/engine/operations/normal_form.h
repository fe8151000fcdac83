// NFC, NFD, NFKC and NFKD (Unicode Standard Annex 15). The standard's quick check passes over
// text that is normal already; only the few characters around a failure are taken apart.
#pragma once

#include <unordered_map>

#include "operations/operation.h"
#include "text/byte_set.h"
#include "text/tables.h"

namespace tokshard {

class NormalForm final : public Rewrite {
 public:
  // A value in `table` holds the combining class in bits 0-7, "fails the quick check" in bit 8,
  // and above that 1 + the index of the full decomposition, if there is one. `compositions` holds
  // triples of first, second and result, and is empty for the decomposed forms.
  NormalForm(CharTable table, Strings decompositions, std::span<const uint32_t> compositions,
             bool vector);

  const Piece& Apply(const Piece& piece, Rewriter& out) override;
  bool Ignores(char ascii) const override { return !first_bytes_.Has(ascii); }

 private:
  struct Char {
    uint32_t code;
    uint32_t combining_class;
    uint32_t taken;  // How many old characters it stands for.
  };

  Text NextRun(const char* p, const char* end) const;
  void Decompose(Text run, RowLimits& limits);
  void Compose();
  uint32_t Composite(uint32_t first, uint32_t second) const;

  CharTable table_;
  Strings decompositions_;
  std::unordered_map<uint64_t, uint32_t> compositions_;
  ByteSet first_bytes_;
  std::vector<Char> chars_;
  std::string encoded_;
};

}  // namespace tokshard
