// The general path: takes a row through added tokens, normalizer, pre-tokenizer and model.
#pragma once

#include <variant>

#include "fast/shortcut.h"
#include "models/bpe.h"
#include "models/byte_spelling.h"
#include "stages/added_tokens.h"
#include "stages/char_map.h"
#include "stages/stage.h"

namespace tokshard {

// One map in the place of a normalizer's first stages.
struct Fused {
  std::unique_ptr<CharMap> map;
  size_t stages = 0;
};

class Normalizer {
 public:
  Normalizer(std::vector<std::unique_ptr<Rewrite>> stages, Fused fused, GrowthLimit& limit);

  // `piece` has no origins. The result may be empty, and lives until the next call.
  Piece Apply(Piece piece);

 private:
  std::vector<std::unique_ptr<Rewrite>> stages_;
  Fused fused_;
  std::vector<Rewriter> writers_;  // One each, as a result may share an earlier one's origins.
};

using Stage = std::variant<std::unique_ptr<Rewrite>, std::unique_ptr<Splitter>>;

// A tokenizer's parts. A level is an index into `pre_tokenizer`; the model's is its size.
struct Components {
  AddedTokens raw_tokens;
  std::vector<std::unique_ptr<Rewrite>> normalizer;
  Fused fused;
  AddedTokens normalized_tokens;
  std::vector<Stage> pre_tokenizer;
  std::unique_ptr<Model> model;
  std::optional<ByteSpelling> byte_spelling;  // If the last stage is a ByteMap, and BPE follows.

  // The shortcut takes over at `cut_level`, with `cuts`; or, when word ids are wanted, at
  // `word_level` without. It is off if `cacheable` is not set.
  Cuts cuts;
  size_t cut_level;
  size_t word_level;
  bool cacheable;
};

// Tests turn the fast layers off, to show that they change nothing.
struct Switches {
  bool cache;
  bool cuts;  // Off, the normalizer is not fused either.
  bool vector;
};

class Pipeline {
 public:
  Pipeline(Components components, Switches switches, TokenBuffer& out);

  // Appends the tokens of `row`, which is valid UTF-8 and padded. Throws RowFailure.
  void Encode(Text row, bool plain_special);

 private:
  struct Scratch {
    Rewriter writer;
    std::vector<Text> pieces;
  };

  template <typename Continue>
  void TakeOut(AddedTokens& tokens, const Piece& piece, Continue with_rest);
  void Enter(size_t level, const Piece& piece);
  void Step(size_t level, const Piece& piece);
  void Resolve(std::span<Shortcut::Miss> misses);
  void Emit(const Piece& piece);
  void Merge(size_t from);
  Span Misplaced(Span bytes);

  Components components_;
  GrowthLimit limit_;
  Normalizer normalizer_;
  std::vector<Scratch> scratch_;  // By level.
  size_t last_split_end_ = 0;     // The level at which pieces are words.
  Bpe* bpe_;                      // The model, if it is one.
  TokenBuffer& out_;
  Shortcut by_chunk_;
  Shortcut by_word_;
  Switches switches_;

  // Of the current row.
  Text row_;
  CharCursor row_cursor_{Text()};
  bool plain_special_ = false;
  Shortcut* shortcut_ = nullptr;
  size_t shortcut_level_ = SIZE_MAX;
  bool merge_later_ = false;
  std::vector<size_t> miss_ends_;
  ModelTokens model_tokens_;
  Buffer<uint32_t> char_of_byte_;
};

}  // namespace tokshard
