// Byte-pair encoding: spells a piece as first tokens, which merges.h then merges.
#pragma once

#include <array>

#include "merges.h"

namespace tokshard {

class Bpe final : public Model {
 public:
  struct Alphabet {
    // 1 + the id of each character's token, or 0. The four tables are for a character as it is,
    // with the prefix, with the suffix, and with both.
    std::vector<CharTable> ids;
    std::string prefix;
    std::string suffix;
    ByteTokens byte_tokens;
    std::optional<int32_t> unknown;  // Without one, an unknown character is dropped.
    bool fuse_unknown;
  };

  // A piece found in `whole_words` is not merged.
  Bpe(Alphabet alphabet, Merges merges, Vocabulary whole_words);

  void Encode(Text text, Encoded& out) override;
  bool EncodeBytes(Text text, Encoded& out) override;

 private:
  void Spell(Text text, Encoded& out) const;

  Alphabet alphabet_;
  Merges merges_;
  Vocabulary whole_words_;
  std::array<int32_t, 256> byte_ids_;
  std::array<std::string, 256> byte_spellings_;
};

}  // namespace tokshard
