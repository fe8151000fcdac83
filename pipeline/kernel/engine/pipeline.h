// The general path: takes a row through added tokens, normalizer, pre-tokenizer and model. It gives
// each operation's meaning once, and knows the fast layer only as a `Bypass`.
#pragma once

#include <variant>

#include "models/model.h"
#include "operations/added_tokens.h"
#include "operations/normalizer.h"

namespace tokshard {

using Operation = std::variant<std::unique_ptr<Rewrite>, std::unique_ptr<Splitter>>;

// What a tokenizer is made of. A *level* is an index into `pre_tokenizer`; the model's is its size.
struct Components {
  AddedTokens raw_tokens;
  std::vector<std::unique_ptr<Rewrite>> normalizer;
  Fused fused;
  AddedTokens normalized_tokens;
  std::vector<Operation> pre_tokenizer;
  std::unique_ptr<Model> model;
};

// Takes the pieces that reach one level, in place of the remaining operations. It may hold them
// back, so it takes the added tokens between them too. `word` is a word id.
class Bypass {
 public:
  explicit Bypass(size_t level) : level(level) {}
  virtual ~Bypass() = default;

  // `piece` does not start with inserted text.
  virtual void AddPiece(const Piece& piece, int32_t word) = 0;
  virtual void AddToken(int32_t id, Span span, int32_t word) = 0;

  // Appends the tokens of all that it holds back.
  virtual void Flush() = 0;

  const size_t level;
};

class Pipeline {
 public:
  Pipeline(Components components, size_t working_bytes, TokenBuffer& out);

  // Appends the tokens of `row`, which is valid UTF-8 and padded. Throws RowFailure.
  void Encode(Text row, const PlainText& plain, Bypass* bypass);

  // Appends the tokens of a piece that has reached `level`. Throws RowFailure.
  void EncodeFrom(size_t level, const Piece& piece);

  // Takes a piece through the operations from `level` up to `end`, and gives `take` each result.
  template <typename Take>
  void RunOperations(size_t level, size_t end, const Piece& piece, const Take& take);

  // Whether a row of only such ASCII characters reaches level 0 as it is, in one piece.
  bool Ignores(char ascii) const;

  size_t model_level() const { return levels_.size(); }
  // Where words are listed for Model::EncodeWords: before the last operation, if the model stands
  // in for it.
  size_t listing_level() const { return model_level() - components_.model->spells_bytes(); }
  Model& model() { return *components_.model; }
  RowLimits& limits() { return limits_; }

 private:
  struct Level {
    Rewrite* rewrite;  // One of these two is null.
    Splitter* splitter;
    Rewriter writer;
    std::vector<Text> pieces;
  };

  template <typename Take>
  void RunOperation(size_t level, size_t end, const Piece& piece, const Take& take);
  template <typename Continue>
  void TakeOut(AddedTokens& tokens, const Piece& piece, const Continue& with_rest);
  void PreTokenize(const Piece& piece);
  void HandOver(size_t level, const Piece& piece);
  void RunModel(const Piece& piece);
  Span FromRowStart(Span bytes);

  Components components_;
  RowLimits limits_;
  Normalizer normalizer_;
  std::vector<Level> levels_;
  size_t word_level_ = 0;  // The level after the last splitter, where pieces are words.
  TokenBuffer& out_;

  // Of the current row.
  Text row_;
  CharCursor row_cursor_{Text()};
  const PlainText* plain_ = nullptr;
  Bypass* bypass_ = nullptr;
  int32_t word_ = 0;
  ModelTokens model_tokens_;
  Buffer<uint32_t> char_of_byte_;
};

template <typename Take>
[[gnu::always_inline]] inline void Pipeline::RunOperations(size_t level, size_t end,
                                                           const Piece& piece, const Take& take) {
  level == end ? take(piece) : RunOperation(level, end, piece, take);
}

template <typename Take>
void Pipeline::RunOperation(size_t level, size_t end, const Piece& piece, const Take& take) {
  Level& operation = levels_[level];
  if (operation.rewrite) {
    const Piece& rewritten = operation.rewrite->Apply(piece, operation.writer);
    if (!rewritten.text.empty()) RunOperations(level + 1, end, rewritten, take);
    return;
  }
  operation.pieces.clear();
  operation.splitter->Split(piece.text, operation.pieces, limits_);
  Slicer slice(piece);
  for (const Text& text : operation.pieces) RunOperations(level + 1, end, slice(text), take);
}

}  // namespace tokshard
