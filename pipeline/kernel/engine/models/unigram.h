// The best-scoring split, by Viterbi's algorithm. Ties and rounding decide real tokens, so scores
// are added as doubles, from the left, and of equally good paths the one with the longer last token
// wins, as in the reference.
//
// An Aho-Corasick automaton gives the longest token that ends at each character, and each token is
// linked to the next shorter one that ends it: "ring" to "ing", to "ng" and to "g". So the text is
// read once, where a search from each character would read it several times.
#pragma once

#include "models/model.h"

namespace tokshard {

class Unigram final : public Model {
 public:
  // A token, whose id is its index. A last one stands for an unknown character.
  struct Candidate {
    double score;
    uint32_t chars;
    uint32_t shorter;  // A candidate of one character is linked to itself.
  };

  struct Built {
    // A node's value is its failure link: the node of its text's longest suffix that has one.
    std::vector<Trie::Node> nodes;
    std::vector<uint32_t> longest;  // By node: the longest candidate that its text ends with.
    std::vector<Candidate> candidates;
  };

  static Built Build(const Strings& tokens, std::span<const double> scores);

  // With `trims`, the offsets of an unknown token depend on its text.
  Unigram(std::span<const std::byte> nodes, std::span<const std::byte> longest,
          std::span<const std::byte> candidates, int32_t unknown, ByteTokens byte_tokens,
          bool trims);

  void Encode(Text text, ModelTokens& out) override;
  size_t WorkingBytes(Text text) const override;
  void EncodeWords(const WordList& words, WordTokens& out) override;

 private:
  void Scan(Text text);
  void Scan(const WordList& words);
  size_t ListChars(Text text);
  void FindBestPaths(size_t first, size_t last);
  bool NeedsUnknown(size_t first, size_t last) const;
  template <typename Add>
  void TraceBack(const char* text, size_t first, size_t last, Add add) const;

  Trie trie_;
  Buffer<uint32_t> longest_;
  Buffer<Candidate> candidates_;
  uint32_t unknown_char_;  // The last candidate.
  int32_t unknown_;
  ByteTokens byte_tokens_;
  bool trims_;

  Buffer<uint32_t> nodes_;  // The automaton's state after each byte.
  // By the number of characters read: the bytes read, the score of the best path, and its last
  // candidate. Until the path is known, that is the longest candidate.
  Buffer<uint32_t> ends_;
  Buffer<double> scores_;
  Buffer<uint32_t> choices_;
  Buffer<uint16_t> gaps_;  // The number of characters up to each gap of a word list, with that gap.
};

}  // namespace tokshard
