// The simple rewrites. Character maps, Unicode normal forms and SentencePiece's maps have files of
// their own.
#pragma once

#include "operations/operation.h"
#include "operations/pattern.h"

namespace tokshard {

// Spells each byte as its byte-level character.
class ByteMap final : public Rewrite {
 public:
  const Piece& Apply(const Piece& piece, Rewriter& out) override;

 private:
  std::string spelled_;
};

class Replace final : public Rewrite {
 public:
  // Without `disturbs`, text that it puts before a piece never makes that piece disturbed.
  Replace(std::unique_ptr<Pattern> pattern, std::string content, bool disturbs)
      : pattern_(std::move(pattern)), content_(std::move(content)), disturbs_(disturbs) {}

  const Piece& Apply(const Piece& piece, Rewriter& out) override;

 private:
  std::unique_ptr<Pattern> pattern_;
  std::string content_;
  bool disturbs_;
  std::vector<Text> matches_;
};

class Prepend final : public Rewrite {
 public:
  enum Where { kAnywhere, kRowStart, kBeforeAnyToken };

  // A piece that starts with one of the characters of `unless` is left alone.
  Prepend(std::string prefix, Text unless, Where where)
      : prefix_(std::move(prefix)), prefix_chars_(CountChars(prefix_)), where_(where) {
    for (const char* p = unless.data(); p < End(unless);) unless_.push_back(Decode(p));
  }

  const Piece& Apply(const Piece& piece, Rewriter& out) override;

 private:
  std::string prefix_;
  uint32_t prefix_chars_;
  std::u32string unless_;
  Where where_;
};

class Strip final : public Rewrite {
 public:
  Strip(bool left, bool right) : left_(left), right_(right) {}

  const Piece& Apply(const Piece& piece, Rewriter& out) override;

 private:
  bool left_;
  bool right_;
};

}  // namespace tokshard
