// Every normalizer and pre-tokenizer is compiled to a list of operations of two kinds.
#pragma once

#include <vector>

#include "operations/rewriter.h"

namespace tokshard {

// Turns a piece into other text.
class Rewrite {
 public:
  virtual ~Rewrite() = default;

  // `piece` is not empty. The result is `piece` itself, or lives in `out`.
  virtual const Piece& Apply(const Piece& piece, Rewriter& out) = 0;

  // Whether it surely leaves alone any text that has only ASCII characters for which this is true.
  virtual bool Ignores(char /*ascii*/) const { return false; }
};

// Cuts a piece into pieces, and may leave some out.
class Splitter {
 public:
  virtual ~Splitter() = default;

  // Appends pieces of `text`, in order. Neither `text` nor any piece is empty.
  virtual void Split(Text text, std::vector<Text>& pieces, RowLimits& limits) = 0;
};

}  // namespace tokshard
