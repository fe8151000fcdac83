// The best-scoring split, by Viterbi's algorithm. Ties and rounding decide real tokens, so scores
// are added as doubles, from the left, and only a strictly better path replaces another.
#pragma once

#include "models/model.h"

namespace tokshard {

class Unigram final : public Model {
 public:
  // A token's id is its index.
  Unigram(const Strings& tokens, std::span<const double> scores, int32_t unknown,
          ByteTokens byte_tokens);

  void Encode(Text text, ModelTokens& out) override;
  size_t WorkingBytes(Text text) const override {
    const size_t most_tokens = byte_tokens_.any() ? text.size() : CountChars(text);
    return text.size() * sizeof(Arrival) + most_tokens * kBytesPerToken;
  }

 private:
  // The last token of the best path to a byte.
  struct Arrival {
    double score = 0;
    uint32_t start = UINT32_MAX;
    int32_t id = kNoId;
  };

  void FindBestPaths(Text text);
  void AddUnknownRun(Text text, uint32_t start, uint32_t end, std::vector<Token>& reversed) const;

  Trie trie_;
  std::vector<double> scores_;
  int32_t unknown_;
  double unknown_score_;
  ByteTokens byte_tokens_;
  std::vector<Arrival> best_;
};

}  // namespace tokshard
