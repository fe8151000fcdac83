// The simple rewrites. Character maps, Unicode normal forms and SentencePiece's maps have files of
// their own.
#pragma once

#include "stages/pattern.h"
#include "stages/stage.h"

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
  Replace(std::unique_ptr<Pattern> pattern, std::string content)
      : pattern_(std::move(pattern)), content_(std::move(content)) {}

  const Piece& Apply(const Piece& piece, Rewriter& out) override;

 private:
  std::unique_ptr<Pattern> pattern_;
  std::string content_;
  std::vector<Text> matches_;
};

class Prepend final : public Rewrite {
 public:
  // A piece that starts with one of the characters of `unless` is left alone.
  Prepend(std::string prefix, Text unless, bool row_start_only)
      : prefix_(std::move(prefix)),
        prefix_chars_(CountChars(prefix_)),
        row_start_only_(row_start_only) {
    for (const char* p = unless.data(); p < End(unless);) unless_.push_back(Decode(p));
  }

  const Piece& Apply(const Piece& piece, Rewriter& out) override;

 private:
  std::string prefix_;
  uint32_t prefix_chars_;
  std::u32string unless_;
  bool row_start_only_;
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
