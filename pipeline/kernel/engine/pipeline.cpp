#include "pipeline.h"

#include <utility>

namespace tokshard {

Normalizer::Normalizer(std::vector<std::unique_ptr<Rewrite>> stages, Fused fused,
                       GrowthLimit& limit)
    : stages_(std::move(stages)), fused_(std::move(fused)) {
  while (writers_.size() < stages_.size()) writers_.emplace_back(limit);
}

Piece Normalizer::Apply(Piece piece) {
  size_t done = 0;
  if (fused_.map && !stages_.empty()) {
    if (const std::optional<Piece> mapped = fused_.map->TryApply(piece, writers_[0])) {
      piece = *mapped;
      done = fused_.stages;
    }
  }
  for (size_t i = done; i < stages_.size() && !piece.text.empty(); ++i) {
    piece = stages_[i]->Apply(piece, writers_[i]);
  }
  return piece;
}

Pipeline::Pipeline(Components components, Switches switches, TokenBuffer& out)
    : components_(std::move(components)),
      normalizer_(std::move(components_.normalizer),
                  switches.cuts ? std::move(components_.fused) : Fused{}, limit_),
      bpe_(dynamic_cast<Bpe*>(components_.model.get())),
      out_(out),
      by_chunk_(&components_.cuts, switches.cache, switches.vector, out,
                [this](auto misses) { Resolve(misses); }),
      by_word_(nullptr, switches.cache, switches.vector, out,
               [this](auto misses) { Resolve(misses); }),
      switches_(switches) {
  const std::vector<Stage>& stages = components_.pre_tokenizer;
  for (size_t level = 0; level < stages.size(); ++level) {
    scratch_.push_back({Rewriter(limit_), {}});
    if (std::holds_alternative<std::unique_ptr<Splitter>>(stages[level]))
      last_split_end_ = level + 1;
  }
  Require(components_.word_level >= last_split_end_, "words are cached before they are cut");
}

// Emits the added tokens in `piece`, and passes on the text between them.
template <typename Continue>
void Pipeline::TakeOut(AddedTokens& tokens, const Piece& piece, Continue with_rest) {
  Slicer slice(piece);
  for (const AddedTokens::Segment& segment : tokens.Split(piece.text, plain_special_)) {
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

void Pipeline::Encode(Text row, bool plain_special) {
  row_ = row;
  row_cursor_ = CharCursor(row);
  plain_special_ = plain_special;
  limit_.Reset(row.size());
  merge_later_ = false;
  if (bpe_) bpe_->merges().Clear();  // A row that failed leaves words behind.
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
  if (level == shortcut_level_ && !piece.starts_inserted()) {
    shortcut_->Encode(piece);
  } else {
    Step(level, piece);
  }
  if (level == last_split_end_) out_.SetWords(from, out_.word++);
}

// Takes the chunks that the shortcut does not know through the remaining stages.
void Pipeline::Resolve(std::span<Shortcut::Miss> misses) {
  merge_later_ = true;
  miss_ends_.clear();
  for (Shortcut::Miss& miss : misses) {
    const uint32_t dropped = out_.dropped;
    Step(shortcut_level_, Piece{miss.text});
    miss.dropped = out_.dropped - dropped;
    miss_ends_.push_back(out_.size);
  }
  merge_later_ = false;
  if (bpe_) bpe_->merges().Apply(out_, miss_ends_);
  for (size_t i = 0; i < misses.size(); ++i) misses[i].end = miss_ends_[i];
}

void Pipeline::Step(size_t level, const Piece& piece) {
  if (level == components_.pre_tokenizer.size()) return Emit(piece);
  if (components_.byte_spelling && level + 1 == components_.pre_tokenizer.size() &&
      shortcut_level_ != level + 1 && !piece.starts_inserted()) {
    const size_t from = out_.size;
    if (components_.byte_spelling->Spell(piece, out_)) return Merge(from);
  }
  Scratch& scratch = scratch_[level];
  const Stage& stage = components_.pre_tokenizer[level];
  if (const auto* rewrite = std::get_if<std::unique_ptr<Rewrite>>(&stage)) {
    const Piece rewritten = (*rewrite)->Apply(piece, scratch.writer);
    if (!rewritten.text.empty()) Enter(level + 1, rewritten);
    return;
  }
  scratch.pieces.clear();
  std::get<std::unique_ptr<Splitter>>(stage)->Split(piece.text, scratch.pieces);
  Slicer slice(piece);
  for (Text text : scratch.pieces) Enter(level + 1, slice(text));
}

void Pipeline::Merge(size_t from) {
  if (!bpe_) return;
  bpe_->merges().Add(out_, from);
  if (!merge_later_) bpe_->merges().Apply(out_, {});
}

// Runs the model, and moves its tokens from bytes of the piece to characters of the row.
void Pipeline::Emit(const Piece& piece) {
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
  auto placed = [&](uint32_t start, uint32_t end) {
    return SpanOf(piece, char_of_byte[start], char_of_byte[end - 1]);
  };
  const bool overshoots = !model_tokens_.tokens.empty() && model_tokens_.tokens.back().end > size;
  out_.Reserve(model_tokens_.tokens.size());
  for (const auto& [id, start, end, verbatim] : model_tokens_.tokens) {
    out_.Add(verbatim ? out_.Verbatim(id, piece.text.substr(start, end - start)) : id,
             overshoots ? Span{static_cast<int32_t>(start), static_cast<int32_t>(end)}
                        : placed(start, end));
  }
  Merge(from);
  if (overshoots) {
    // Which tokens are misplaced is known only once they are merged.
    Require(!merge_later_, "a model whose offsets overshoot is cached");
    for (Span& span : std::span(out_.offset(from), out_.size - from)) {
      span = std::cmp_greater(span.end, size) ? Misplaced(span) : placed(span.start, span.end);
    }
  }

  // The bytes of one character of the row count once.
  uint32_t last = UINT32_MAX;
  for (uint32_t byte : model_tokens_.dropped) {
    const uint32_t index = piece.origin(char_of_byte[byte]).start();
    out_.dropped += index != last;
    last = index;
  }
}

// The reference reads offsets that overshoot their piece as bytes from the start of the row.
Span Pipeline::Misplaced(Span bytes) {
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
