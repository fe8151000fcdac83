// Byte-pair encoding: spells a word with one token for each character, then merges these.
#pragma once

#include <optional>

#include "models/merges.h"
#include "models/rounds.h"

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

  // For EncodeWords to spell text in bytes itself, in place of a ByteMap before the model.
  // engine/compiler/byte_spelling.py says why a character's own merges can be done ahead.
  struct ByteSpelling {
    std::vector<int32_t> byte_ids;
    Trie whole_words;  // By their text before it is spelled.
    // A character's value holds the number of its own merges in bits 0-1, whether the token that
    // they make comes second in bit 2, an index into `hazards` in bits 3-12, and that token's id
    // from bit 13.
    CharTable joins;
    // Pairs of sets: of the bytes before a character, and of those after it, that forbid joining.
    std::vector<uint64_t> hazards;
  };

  // A piece found in `whole_words` is not merged. `shared_ids` says that two tokens have one id.
  // The result then depends on how the reference's queue treats stale merges, so rounds are no use.
  Bpe(Alphabet alphabet, MergeTable table, Trie whole_words, bool shared_ids,
      std::optional<ByteSpelling> byte_spelling, bool vector);

  void Encode(Text text, ModelTokens& out) override;
  size_t WorkingBytes(Text text) const override;
  void EncodeWords(const WordList& words, WordTokens& out) override;
  bool spells_bytes() const override { return rounds_ && byte_spelling_; }

 private:
  void Spell(Text text, ModelTokens& out) const;
  void JoinAhead(const char* text, std::span<const uint16_t> chars);
  void JoinChars(const WordList& words, std::span<const uint16_t> chars);

  Alphabet alphabet_;
  MergeTable table_;
  Trie whole_words_;
  std::optional<ByteSpelling> byte_spelling_;
  Merges merges_;
  std::optional<Rounds> rounds_;
  Buffer<Rounds::Join> joins_;
};

// For each token, the two ids whose merge makes it out of its own text, or kNoId twice. `alphabet`
// is the first table of Bpe::Alphabet.
std::vector<int32_t> FinalPairs(const MergeTable& table, const CharTable& alphabet,
                                const Strings& tokens);

}  // namespace tokshard
