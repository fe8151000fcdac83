#include "pipeline.h"

#include <utility>

#include "models/merges.h"

namespace tokshard {

Pipeline::Pipeline(Components components, size_t working_bytes, TokenBuffer& out)
    : components_(std::move(components)),
      limits_(working_bytes),
      normalizer_(std::move(components_.normalizer), std::move(components_.fused), limits_),
      out_(out) {
  for (const Stage& stage : components_.pre_tokenizer) {
    scratch_.push_back({Rewriter(limits_), {}});
    if (std::holds_alternative<std::unique_ptr<Splitter>>(stage)) word_level_ = scratch_.size();
  }
}

// Emits the added tokens in `piece`, and passes on the text between them.
template <typename Continue>
void Pipeline::TakeOut(AddedTokens& tokens, const Piece& piece, Continue with_rest) {
  Slicer slice(piece);
  for (const AddedTokens::Segment& segment : tokens.Split(piece, plain_, limits_)) {
    const Piece found = slice(segment.text);
    if (segment.id == kNoId) {
      with_rest(found);
      continue;
    }
    out_.Reserve(1);
    out_.Add(out_.Verbatim(segment.id, segment.text),
             SpanOf(found, 0, CountChars(segment.text) - 1));
    out_.SetWords(out_.size - 1, out_.word++);
  }
}

void Pipeline::Encode(Text row, const PlainText& plain, Bypass* bypass) {
  row_ = row;
  row_cursor_ = CharCursor(row);
  plain_ = plain;
  limits_.Reset(row.size());
  bypass_ = bypass;
  finish_later_ = false;
  components_.model->ForgetWords();  // A row that failed leaves words behind.
  TakeOut(components_.raw_tokens, Piece{row}, [&](const Piece& segment) {
    TakeOut(components_.normalized_tokens, normalizer_.Apply(segment),
            [&](const Piece& piece) { Enter(0, piece); });
  });
}

void Pipeline::Enter(size_t level, const Piece& piece) {
  const size_t from = out_.size;
  if (bypass_ && level == bypass_->level && !piece.starts_inserted()) {
    bypass_->Encode(piece);
  } else {
    Step(level, piece);
  }
  if (level == word_level_) out_.SetWords(from, out_.word++);
}

void Pipeline::EncodeSamples(std::span<Sample> samples) {
  finish_later_ = true;
  sample_ends_.clear();
  waiting_words_ = 0;
  for (Sample& sample : samples) {
    const uint32_t dropped = out_.dropped;
    Step(bypass_->level, Piece{sample.text});
    sample.dropped = out_.dropped - dropped;
    sample_ends_.push_back(out_.size);
  }
  finish_later_ = false;
  components_.model->FinishWords(out_, sample_ends_);
  for (size_t i = 0; i < samples.size(); ++i) samples[i].end = sample_ends_[i];
}

void Pipeline::Step(size_t level, const Piece& piece) {
  if (level == components_.pre_tokenizer.size()) return RunModel(piece);
  if (components_.byte_spelling && level + 1 == components_.pre_tokenizer.size() &&
      !(bypass_ && bypass_->level == level + 1) && !piece.starts_inserted()) {
    const size_t from = out_.size;
    limits_.Hold(&model_tokens_, piece.text.size() * (kBytesPerToken + Merges::kBytesPerToken));
    if (components_.byte_spelling->Spell(piece, out_)) return EndWord(from);
  }
  Scratch& scratch = scratch_[level];
  const Stage& stage = components_.pre_tokenizer[level];
  if (const auto* rewrite = std::get_if<std::unique_ptr<Rewrite>>(&stage)) {
    const Piece rewritten = (*rewrite)->Apply(piece, scratch.writer);
    if (!rewritten.text.empty()) Enter(level + 1, rewritten);
    return;
  }
  scratch.pieces.clear();
  std::get<std::unique_ptr<Splitter>>(stage)->Split(piece.text, scratch.pieces, limits_);
  Slicer slice(piece);
  for (Text text : scratch.pieces) Enter(level + 1, slice(text));
}

void Pipeline::EndWord(size_t from) {
  components_.model->NoteWord(out_, from);
  // A waiting word takes some hundred bytes, and one sample can have millions of words.
  constexpr size_t kMostWaiting = 1 << 14;
  if (finish_later_ && ++waiting_words_ < kMostWaiting) return;
  components_.model->FinishWords(out_,
                                 finish_later_ ? std::span(sample_ends_) : std::span<size_t>());
  waiting_words_ = 0;
}

// Runs the model, and moves its tokens from bytes of the piece to characters of the row.
void Pipeline::RunModel(const Piece& piece) {
  if (piece.text.size() > RowLimits::kSmall / 64) {
    limits_.Hold(&model_tokens_, components_.model->WorkingBytes(piece.text));
    limits_.Hold(&char_of_byte_, piece.text.size() * sizeof(uint32_t));
  }
  model_tokens_.tokens.clear();
  model_tokens_.dropped.clear();
  components_.model->Encode(piece.text, model_tokens_);

  const size_t size = piece.text.size(), from = out_.size;
  char_of_byte_.Reserve(size);
  uint32_t* const char_of_byte = char_of_byte_.data();
  for (uint32_t i = 0, chars = 0; i < size; ++i) {
    chars += !IsContinuation(piece.text[i]);
    char_of_byte[i] = chars - 1;
  }
  auto in_row = [&](uint32_t start, uint32_t end) {
    return SpanOf(piece, char_of_byte[start], char_of_byte[end - 1]);
  };
  const bool overshoots = !model_tokens_.tokens.empty() && model_tokens_.tokens.back().end > size;
  out_.Reserve(model_tokens_.tokens.size());
  for (const auto& [id, start, end, verbatim] : model_tokens_.tokens) {
    out_.Add(verbatim ? out_.Verbatim(id, piece.text.substr(start, end - start)) : id,
             overshoots ? Span{static_cast<int32_t>(start), static_cast<int32_t>(end)}
                        : in_row(start, end));
  }
  EndWord(from);
  if (overshoots) {
    // Which tokens end past the word is known only once they are merged.
    Require(!finish_later_, "a model whose offsets overshoot is cached");
    for (Span& span : std::span(out_.offset(from), out_.size - from)) {
      span = std::cmp_greater(span.end, size) ? FromRowStart(span) : in_row(span.start, span.end);
    }
  }

  // Dropped characters that came from one character of the row count once.
  uint32_t last = UINT32_MAX;
  for (uint32_t byte : model_tokens_.dropped) {
    const uint32_t index = piece.origin(char_of_byte[byte]).start();
    out_.dropped += index != last;
    last = index;
  }
}

// The reference reads offsets that pass their word's end as bytes from the start of the row.
Span Pipeline::FromRowStart(Span bytes) {
  auto char_at = [&](int32_t byte) {
    return static_cast<int32_t>(row_cursor_.CharsBefore(row_.data() + byte + 1)) - 1;
  };
  const auto size = static_cast<int32_t>(row_.size());
  if (bytes.start >= size) return bytes;
  const int32_t start = char_at(bytes.start);
  if (bytes.end < size) return {start, char_at(bytes.end)};
  return {start, bytes.end == size ? char_at(size - 1) + 1 : start + 2};
}

}  // namespace tokshard
