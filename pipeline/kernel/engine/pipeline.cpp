#include "pipeline.h"

#include <utility>

namespace tokshard {

Pipeline::Pipeline(Components components, size_t working_bytes, TokenBuffer& out)
    : components_(std::move(components)),
      limits_(working_bytes),
      normalizer_(std::move(components_.normalizer), std::move(components_.fused), limits_),
      out_(out) {
  for (const Operation& operation : components_.pre_tokenizer) {
    const auto* rewrite = std::get_if<std::unique_ptr<Rewrite>>(&operation);
    const auto* splitter = std::get_if<std::unique_ptr<Splitter>>(&operation);
    levels_.push_back({rewrite ? rewrite->get() : nullptr,
                       splitter ? splitter->get() : nullptr,
                       Rewriter(limits_),
                       {}});
    if (splitter) word_level_ = levels_.size();
  }
}

bool Pipeline::Ignores(char ascii) const {
  return !components_.raw_tokens.MayStartWith(ascii) && normalizer_.Ignores(ascii) &&
         !components_.normalized_tokens.MayStartWith(ascii);
}

// Emits the added tokens in `piece`, and passes on each text between them, with whether it is the
// first segment.
template <typename Continue>
void Pipeline::TakeOut(AddedTokens& tokens, const Piece& piece, const Continue& with_rest) {
  Slicer slice(piece);
  if (tokens.empty()) {
    if (!piece.text.empty()) with_rest(slice(piece.text), true);
    return;
  }
  for (const AddedTokens::Segment& segment : tokens.Split(piece, *plain_, limits_)) {
    const Piece found = slice(segment.text);
    if (segment.id == kNoId) {
      with_rest(found, segment.text.data() == piece.text.data());
      continue;
    }
    const int32_t id = out_.Verbatim(segment.id, segment.text);
    const Span span = SpanOf(found, 0, CountPaddedChars(segment.text) - 1);
    if (bypass_) {
      bypass_->AddToken(id, span, word_++);
    } else {
      out_.Append(id, span, word_++);
    }
  }
}

void Pipeline::Encode(Text row, const PlainText& plain, Bypass* bypass) {
  row_ = row;
  row_cursor_ = CharCursor(row);
  plain_ = &plain;
  bypass_ = bypass;
  word_ = 0;
  TakeOut(components_.raw_tokens, Piece{row}, [&](const Piece& segment, bool opens_row) {
    TakeOut(components_.normalized_tokens, normalizer_.Apply(segment),
            [&](Piece piece, bool opens_segment) {
              piece.follows_token = !(opens_row && opens_segment);
              PreTokenize(piece);
            });
  });
}

void Pipeline::PreTokenize(const Piece& piece) {
  if (!out_.with_words) return HandOver(0, piece);
  RunOperations(0, word_level_, piece, [&](const Piece& word) {
    HandOver(word_level_, word);
    ++word_;
  });
}

// Takes a piece on from `level` to the bypass, or to the model.
void Pipeline::HandOver(size_t level, const Piece& whole) {
  const size_t end = bypass_ ? bypass_->level : model_level();
  RunOperations(level, end, whole, [&](const Piece& piece) {
    if (bypass_ && !piece.starts_inserted()) return bypass_->AddPiece(piece, word_);
    if (bypass_) bypass_->Flush();
    const size_t from = out_.size;
    EncodeFrom(end, piece);
    out_.SetWords(from, word_);
  });
}

void Pipeline::EncodeFrom(size_t level, const Piece& piece) {
  const size_t spelling_level = std::max(level, listing_level());
  RunOperations(level, spelling_level, piece, [&](const Piece& word) {
    // Each byte will be a token at first, so a word that is far too long need not even be spelled.
    if (spelling_level < model_level())
      limits_.Hold(&model_tokens_, word.text.size() * kBytesPerToken);
    RunOperations(spelling_level, model_level(), word,
                  [&](const Piece& spelled) { RunModel(spelled); });
  });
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

  const size_t size = piece.text.size();
  char_of_byte_.Reserve(size);
  uint32_t* const char_of_byte = char_of_byte_.data();
  for (uint32_t i = 0, chars = 0; i < size; ++i) {
    chars += !IsContinuation(piece.text[i]);
    char_of_byte[i] = chars - 1;
  }
  out_.Reserve(model_tokens_.tokens.size());
  for (const auto& [id, start, end, verbatim] : model_tokens_.tokens) {
    out_.Add(verbatim ? out_.Verbatim(id, piece.text.substr(start, end - start)) : id,
             end > size ? FromRowStart({static_cast<int32_t>(start), static_cast<int32_t>(end)})
                        : SpanOf(piece, char_of_byte[start], char_of_byte[end - 1]));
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
