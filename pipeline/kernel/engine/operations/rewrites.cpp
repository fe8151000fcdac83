#include "operations/rewrites.h"

namespace tokshard {

const Piece& ByteMap::Apply(const Piece& piece, Rewriter& out) {
  out.Begin(piece, Rewriter::kTransform);
  for (const char* p = piece.text.data(); p < End(piece.text);) {
    spelled_.clear();
    if (IsAscii(*p)) {
      while (p < End(piece.text) && IsAscii(*p) && spelled_.size() < RowLimits::kSmall)
        Append(spelled_, ByteLevelChar(Byte(*p++)));
      out.Take(spelled_);
    } else {
      for (uint32_t n = CharSize(*p); n > 0; --n) Append(spelled_, ByteLevelChar(Byte(*p++)));
      out.Expand(spelled_);
    }
  }
  return out.Finish();
}

const Piece& Replace::Apply(const Piece& piece, Rewriter& out) {
  matches_.clear();
  pattern_->FindAll(piece.text, matches_, out.limits());
  if (matches_.empty()) return piece;
  Piece old = piece;
  old.may_be_disturbed &= disturbs_;
  out.Begin(old, Rewriter::kSplice);
  const char* done = piece.text.data();
  for (Text match : matches_) {
    out.Take(Between(done, match.data()));
    out.Skip(CountChars(match));
    out.Insert(content_);
    done = End(match);
  }
  out.Take(Between(done, End(piece.text)));
  return out.Finish();
}

const Piece& Prepend::Apply(const Piece& piece, Rewriter& out) {
  if (unless_.find(CharAt(piece.text.data())) != unless_.npos) return piece;
  if (where_ == kRowStart && piece.source_start != 0) return piece;
  if (where_ == kBeforeAnyToken && piece.follows_token) return piece;
  if (!piece.origins && !prefix_.empty()) return out.Prefixed(piece, prefix_, prefix_chars_);
  const size_t first = CharSize(piece.text[0]);
  out.Begin(piece, Rewriter::kSplice);
  // The prefix takes the first character's origin. An empty one takes none, and the origin is lost.
  if (!prefix_.empty()) out.Expand(prefix_);
  out.Insert(piece.text.substr(0, first));
  if (prefix_.empty()) out.Skip(1);
  out.Take(piece.text.substr(first));
  return out.Finish();
}

const Piece& Strip::Apply(const Piece& piece, Rewriter& out) {
  const char* const begin = piece.text.data();
  const char* const from = left_ ? SkipWhitespace(begin, End(piece.text)) : begin;
  const char* const to = right_ ? SkipWhitespaceBack(from, End(piece.text)) : End(piece.text);
  if (from == begin && to == End(piece.text)) return piece;
  out.Begin(piece, Rewriter::kTransform);
  out.Skip(CountChars(Between(begin, from)));
  out.Take(Between(from, to));
  return out.Finish();
}

}  // namespace tokshard
