#include "pipeline.h"

#include "rewrites.h"

namespace tokshard {
namespace {

Span SpanOf(const Piece& piece, uint32_t first_char, uint32_t last_char) {
  return {static_cast<int32_t>(piece.origin(first_char).start()),
          static_cast<int32_t>(piece.origin(last_char).end())};
}

}  // namespace

Normalizer::Normalizer(std::vector<std::unique_ptr<Rewrite>> stages, GrowthLimit& limit)
    : stages_(std::move(stages)) {
  while (writers_.size() < stages_.size()) writers_.emplace_back(limit);
}

Piece Normalizer::Apply(Piece piece) {
  for (size_t i = 0; i < stages_.size() && !piece.text.empty(); ++i) {
    piece = stages_[i]->Apply(piece, writers_[i]);
  }
  return piece;
}

Pipeline::Pipeline(Components components, Switches switches, Output& out)
    : components_(std::move(components)),
      normalizer_(std::move(components_.normalizer), limit_),
      out_(out),
      by_chunk_(&components_.cuts, switches.cache, switches.vector, out,
                [this](const Piece& chunk) { Step(components_.cut_level, chunk); }),
      by_word_(nullptr, switches.cache, switches.vector, out,
               [this](const Piece& word) { Step(components_.word_level, word); }),
      switches_(switches) {
  const std::vector<Stage>& stages = components_.pre_tokenizer;
  for (size_t level = 0; level < stages.size(); ++level) {
    scratch_.push_back({Rewriter(limit_), {}});
    const auto* rewrite = std::get_if<std::unique_ptr<Rewrite>>(&stages[level]);
    if (!rewrite) {
      last_split_end_ = level + 1;
    } else if (level + 1 == stages.size() && dynamic_cast<ByteMap*>(rewrite->get())) {
      byte_level_ = level;
    }
  }
  Require(components_.word_level >= last_split_end_, "words are cached before they are cut");
}

// Emits the added tokens in `piece`, and passes on the text between them.
template <typename Continue>
void Pipeline::TakeOut(AddedTokens& tokens, const Piece& piece, Continue with_rest) {
  Slicer slice(piece);
  for (const AddedTokens::Part& part : tokens.Split(piece.text, plain_special_)) {
    const Piece found = slice(part.text);
    if (part.id == kNoId) {
      with_rest(found);
      continue;
    }
    out_.Reserve(1);
    out_.NextIsVerbatim(part.text);
    out_.Add(part.id, SpanOf(found, 0, CountChars(part.text) - 1));
    out_.SetWords(out_.size - 1, out_.word++);
  }
}

void Pipeline::Encode(Text row, bool plain_special) {
  row_ = row;
  row_cursor_ = CharCursor(row);
  plain_special_ = plain_special;
  limit_.Reset(row.size());
  const bool by_word = out_.with_words || !switches_.cuts;
  shortcut_ = by_word ? &by_word_ : &by_chunk_;
  shortcut_level_ = by_word ? components_.word_level : components_.cut_level;
  if (!components_.cacheable || (by_word && !switches_.cache)) shortcut_level_ = SIZE_MAX;

  TakeOut(components_.raw_tokens, Piece{row}, [&](const Piece& segment) {
    TakeOut(components_.normalized_tokens, normalizer_.Apply(segment),
            [&](const Piece& piece) { Enter(0, piece); });
  });
}

void Pipeline::Enter(size_t level, const Piece& piece) {
  const size_t from = out_.size;
  if (level == shortcut_level_) {
    shortcut_->Encode(piece);
  } else {
    Step(level, piece);
  }
  if (level == last_split_end_) out_.SetWords(from, out_.word++);
}

void Pipeline::Step(size_t level, const Piece& piece) {
  const bool at_model = level == components_.pre_tokenizer.size();
  const bool skips_byte_map =
      level == byte_level_ && shortcut_level_ != level + 1 && !piece.starts_unplaced();
  if (at_model || skips_byte_map) {
    encoded_.tokens.clear();
    encoded_.dropped.clear();
    if (at_model) components_.model->Encode(piece.text, encoded_);
    if (at_model || components_.model->EncodeBytes(piece.text, encoded_)) return Emit(piece);
  }
  Scratch& scratch = scratch_[level];
  const Stage& stage = components_.pre_tokenizer[level];
  if (const auto* rewrite = std::get_if<std::unique_ptr<Rewrite>>(&stage)) {
    const Piece rewritten = (*rewrite)->Apply(piece, scratch.writer);
    if (!rewritten.text.empty()) Enter(level + 1, rewritten);
    return;
  }
  scratch.parts.clear();
  std::get<std::unique_ptr<Splitter>>(stage)->Split(piece.text, scratch.parts);
  Slicer slice(piece);
  for (Text part : scratch.parts) Enter(level + 1, slice(part));
}

// Moves the model's tokens from bytes of the piece to characters of the row.
void Pipeline::Emit(const Piece& piece) {
  const size_t size = piece.text.size();
  char_of_byte_.Reserve(size);
  uint32_t* const char_of_byte = char_of_byte_.data();
  for (uint32_t i = 0, chars = 0; i < size; ++i) {
    chars += !IsContinuation(piece.text[i]);
    char_of_byte[i] = chars - 1;
  }
  out_.Reserve(encoded_.tokens.size());
  for (const Token& token : encoded_.tokens) {
    if (token.verbatim)
      out_.NextIsVerbatim(piece.text.substr(token.start, token.end - token.start));
    out_.Add(token.id, token.end > size
                           ? Misplaced(token)
                           : SpanOf(piece, char_of_byte[token.start], char_of_byte[token.end - 1]));
  }
  // The bytes of one character of the row count once.
  uint32_t last = UINT32_MAX;
  for (uint32_t byte : encoded_.dropped) {
    const uint32_t index = piece.origin(char_of_byte[byte]).start();
    out_.dropped += index != last;
    last = index;
  }
}

// The reference reads offsets that overshoot their piece as bytes from the start of the row.
Span Pipeline::Misplaced(const Token& token) {
  auto char_at = [&](size_t byte) {
    return static_cast<int32_t>(row_cursor_.CharsBefore(row_.data() + byte + 1)) - 1;
  };
  if (token.start >= row_.size()) {
    return {static_cast<int32_t>(token.start), static_cast<int32_t>(token.end)};
  }
  const int32_t start = char_at(token.start);
  if (token.end < row_.size()) return {start, char_at(token.end)};
  return {start, token.end == row_.size() ? char_at(token.end - 1) + 1 : start + 2};
}

}  // namespace tokshard
