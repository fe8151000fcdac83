// Byte-pair encoding: spells a word with one token for each character, then merges these.
#pragma once

#include "models/merges.h"
#include "models/model.h"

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

  void Encode(Text text, ModelTokens& out) override;
  size_t WorkingBytes(Text text) const override;
  void NoteWord(const TokenBuffer& out, size_t from) override { merges_.Add(out, from); }
  void FinishWords(TokenBuffer& out, std::span<size_t> marks) override {
    merges_.Apply(out, marks);
  }
  void ForgetWords() override { merges_.Clear(); }

  // For each token, the two ids whose merge makes it out of its own text, or kNoId twice.
  std::vector<int32_t> FinalPairs(const Strings& tokens);

 private:
  void Spell(Text text, ModelTokens& out) const;

  Alphabet alphabet_;
  Merges merges_;
  Vocabulary whole_words_;
};

}  // namespace tokshard
