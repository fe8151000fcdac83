// A model turns one piece into tokens.
#pragma once

#include "models/word_list.h"
#include "text/trie.h"

namespace tokshard {

struct Token {
  Token(int32_t id, uint32_t start, uint32_t end, bool verbatim = false)
      : id(id), start(start), end(end), verbatim(verbatim) {}

  int32_t id;
  uint32_t start;  // In bytes of the piece. BPE can get these wrong, as the reference does.
  uint32_t end;
  bool verbatim;  // Its string is the text it covers, not the vocabulary's entry.
};

struct ModelTokens {
  std::vector<Token> tokens;
  std::vector<uint32_t> dropped;  // The bytes at which characters were left out.
};

// A token in a growing ModelTokens, and again in the TokenBuffer.
inline constexpr size_t kBytesPerToken = 2 * sizeof(Token);

class Model {
 public:
  virtual ~Model() = default;

  // `text` is not empty, and `out` is.
  virtual void Encode(Text text, ModelTokens& out) = 0;

  // About the most memory that Encode needs for `text`, with its tokens.
  virtual size_t WorkingBytes(Text text) const = 0;

  // Encodes many words at once. It may decline any word, and declines those for which Encode would
  // fail or drop a character, or give a verbatim token that is to be trimmed.
  virtual void EncodeWords(const WordList& words, WordTokens& out);

  // Whether EncodeWords takes the words from before a last operation that is a ByteMap.
  virtual bool spells_bytes() const { return false; }
};

inline int32_t UnknownId(int32_t id) {
  if (id == kNoId) {
    throw RowFailure("the vocabulary lacks part of the text, and has no unknown token either");
  }
  return id;
}

// The id that a trie of tokens has given.
inline int32_t IdOf(uint32_t value) {
  return value == Trie::kNoValue ? kNoId : static_cast<int32_t>(value);
}

// The tokens <0x00> to <0xFF>, for byte fallback.
class ByteTokens {
 public:
  // 256 ids, with kNoId for the missing; or none, for a model without byte fallback.
  explicit ByteTokens(std::span<const int32_t> ids) : ids_(ids.begin(), ids.end()) {
    ids_.resize(256, kNoId);
  }

  int32_t operator[](char byte) const { return ids_[Byte(byte)]; }
  bool any() const { return std::count(ids_.begin(), ids_.end(), kNoId) < 256; }
  bool Spells(Text text) const {
    return std::none_of(text.begin(), text.end(), [&](char c) { return (*this)[c] == kNoId; });
  }

 private:
  std::vector<int32_t> ids_;
};

}  // namespace tokshard
