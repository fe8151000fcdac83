// A model turns one piece into tokens.
#pragma once

#include "text/token_buffer.h"
#include "text/trie.h"

namespace tokshard {

inline constexpr int32_t kNoId = -1;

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

  // About the most memory that Encode and FinishWords need for `text`, with its tokens.
  virtual size_t WorkingBytes(Text text) const = 0;

  // BPE's Encode only spells a word, since merging is faster for many words together. NoteWord says
  // that the tokens from `from` to the end of `tokens` are one such word. FinishWords merges all
  // the words noted and closes the gaps; `marks`, sorted indices between words, move along.
  virtual void NoteWord(const TokenBuffer& /*tokens*/, size_t /*from*/) {}
  virtual void FinishWords(TokenBuffer& /*tokens*/, std::span<size_t> /*marks*/) {}
  virtual void ForgetWords() {}
};

inline int32_t UnknownId(int32_t id) {
  if (id == kNoId) {
    throw RowFailure("the vocabulary lacks part of the text, and has no unknown token either");
  }
  return id;
}

// Strings and their ids.
class Vocabulary {
 public:
  Vocabulary(const Strings& tokens, std::span<const int32_t> ids)
      : trie_(tokens), ids_(ids.begin(), ids.end()) {
    Require(ids.size() == tokens.size(), "tokens and ids differ in number");
  }

  const Trie& trie() const { return trie_; }
  bool empty() const { return ids_.empty(); }
  int32_t IdOf(uint32_t key) const { return key == Trie::kNoKey ? kNoId : ids_[key]; }
  int32_t Find(Text token) const { return IdOf(trie_.Find(token)); }

 private:
  Trie trie_;
  std::vector<int32_t> ids_;
};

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
