// The two models that give one unknown token for a whole piece.
#pragma once

#include "models/model.h"

namespace tokshard {

class WordLevel final : public Model {
 public:
  WordLevel(Trie vocabulary, int32_t unknown)
      : vocabulary_(std::move(vocabulary)), unknown_(unknown) {}

  void Encode(Text text, ModelTokens& out) override;
  size_t WorkingBytes(Text) const override { return kBytesPerToken; }

 private:
  Trie vocabulary_;
  int32_t unknown_;
};

// Takes the longest token again and again, and never goes back.
class WordPiece final : public Model {
 public:
  WordPiece(Trie vocabulary, int32_t unknown, Text prefix, size_t most_chars)
      : vocabulary_(std::move(vocabulary)),
        unknown_(unknown),
        after_prefix_(vocabulary_.Walk(prefix)),
        most_chars_(most_chars) {}

  void Encode(Text text, ModelTokens& out) override;
  size_t WorkingBytes(Text text) const override {
    const size_t chars = CountChars(text);
    return (chars > most_chars_ ? 1 : chars) * kBytesPerToken;
  }

 private:
  bool Spell(Text text, std::vector<Token>& tokens) const;

  Trie vocabulary_;
  int32_t unknown_;
  const Trie::Node* after_prefix_;
  size_t most_chars_;
};

}  // namespace tokshard
