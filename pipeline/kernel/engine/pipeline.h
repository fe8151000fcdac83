// The general path: takes a row through added tokens, normalizer, pre-tokenizer and model. It gives
// each stage's meaning once, and knows the fast layer only as a `Bypass`.
#pragma once

#include <variant>

#include "models/byte_spelling.h"
#include "stages/added_tokens.h"
#include "stages/normalizer.h"

namespace tokshard {

using Stage = std::variant<std::unique_ptr<Rewrite>, std::unique_ptr<Splitter>>;

// What a tokenizer is made of. A *level* is an index into `pre_tokenizer`; the model's is its size.
struct Components {
  AddedTokens raw_tokens;
  std::vector<std::unique_ptr<Rewrite>> normalizer;
  Fused fused;
  AddedTokens normalized_tokens;
  std::vector<Stage> pre_tokenizer;
  std::unique_ptr<Model> model;
  std::optional<ByteSpelling> byte_spelling;  // If the last stage is a ByteMap, and BPE follows.
};

// Appends the tokens of the pieces that reach one level, in place of the remaining stages.
class Bypass {
 public:
  explicit Bypass(size_t level) : level(level) {}
  virtual ~Bypass() = default;

  // `piece` does not start with inserted text.
  virtual void Encode(const Piece& piece) = 0;

  const size_t level;
};

class Pipeline {
 public:
  // A text that is encoded as if it stood alone.
  struct Sample {
    Text text;
    size_t end = 0;        // Where its tokens end in the token buffer.
    uint32_t dropped = 0;  // How many of its characters the model left out.
  };

  Pipeline(Components components, size_t working_bytes, TokenBuffer& out);

  // Appends the tokens of `row`, which is valid UTF-8 and padded. Throws RowFailure.
  void Encode(Text row, const PlainText& plain, Bypass* bypass);

  // For the bypass: takes each text through the stages from the bypass's level on, and appends its
  // tokens, with offsets from 0.
  void EncodeSamples(std::span<Sample> samples);

  RowLimits& limits() { return limits_; }

 private:
  struct Scratch {
    Rewriter writer;
    std::vector<Text> pieces;
  };

  template <typename Continue>
  void TakeOut(AddedTokens& tokens, const Piece& piece, Continue with_rest);
  void Enter(size_t level, const Piece& piece);
  void Step(size_t level, const Piece& piece);
  void RunModel(const Piece& piece);
  void EndWord(size_t from);
  Span FromRowStart(Span bytes);

  Components components_;
  RowLimits limits_;
  Normalizer normalizer_;
  std::vector<Scratch> scratch_;  // By level.
  size_t word_level_ = 0;         // The level after the last splitter, where pieces are words.
  TokenBuffer& out_;

  // Of the current row.
  Text row_;
  CharCursor row_cursor_{Text()};
  PlainText plain_;
  Bypass* bypass_ = nullptr;
  bool finish_later_ = false;  // Whether the model is to finish many words together.
  size_t waiting_words_ = 0;
  std::vector<size_t> sample_ends_;
  ModelTokens model_tokens_;
  Buffer<uint32_t> char_of_byte_;
};

}  // namespace tokshard
