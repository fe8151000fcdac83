#include "rewrites.h"

namespace tokshard {

CharMap::CharMap(CharTable table, Strings replacements, Rewriter::Kind kind, bool vector)
    : table_(std::move(table)),
      replacements_(std::move(replacements)),
      kind_(kind),
      first_bytes_([&](uint8_t byte) { return table_.AnyStartsWith(byte); }, vector),
      swaps_(replacements_.size() + 1) {
  Require(table_.max() <= replacements_.size(), "a character map lacks a replacement");
  for (size_t i = 0; i < replacements_.size(); ++i) {
    const Text text = replacements_[i];
    if (CountChars(text) != 1) continue;
    swaps_[i + 1].size = static_cast<uint32_t>(text.copy(swaps_[i + 1].bytes.data(), 4));
  }
  for (uint32_t c = 0; c < 128; ++c) {
    ascii_swaps_[c] = table_[c] ? swaps_[table_[c]] : Swap{{static_cast<char>(c)}, 1};
  }
}

const char* CharMap::FindChange(const char* p, const char* end) const {
  while ((p = first_bytes_.Find(p, end)) < end) {
    const char* const at = p;
    if (table_[Decode(p)] != 0) return at;
  }
  return end;
}

// Rewrites up to a few thousand bytes, for as long as one character gives one. Changed and
// unchanged ASCII takes the same steps, so a map of every space or capital costs no branch misses.
const char* CharMap::SwapStretch(const char* p, const char* end, Rewriter& out) const {
  const size_t stretch = std::min<size_t>(end - p, 4096);
  const char* const stop = p + stretch;
  char* const begin = out.Room(4 * stretch);
  char* to = begin;
  uint32_t chars = 0;
  for (; p < stop; ++chars) {
    Swap swap;
    const char* next = p + 1;
    if (IsAscii(*p)) {
      swap = ascii_swaps_[Byte(*p)];
    } else if (const uint32_t value = table_[Decode(next = p)]) {
      swap = swaps_[value];
    } else {
      std::memcpy(swap.bytes.data(), p, 4);
      swap.size = static_cast<uint32_t>(next - p);
    }
    if (swap.size == 0) break;
    std::memcpy(to, swap.bytes.data(), 4);
    to += swap.size;
    p = next;
  }
  out.Took(to - begin, chars);
  return p;
}

Piece CharMap::Apply(const Piece& piece, Rewriter& out) {
  const char* const end = End(piece.text);
  const char* p = FindChange(piece.text.data(), end);
  if (p == end && !Rewriter::Disturbs(piece, kind_)) return piece;
  out.Begin(piece, kind_);
  out.Take(Between(piece.text.data(), p));
  while (p < end) {
    const uint32_t value = table_[CharAt(p)];
    if (value == 0 || swaps_[value].size != 0) {
      p = SwapStretch(p, end, out);
      continue;
    }
    if (const Text replacement = replacements_[value - 1]; replacement.empty()) {
      out.Skip(1);
    } else {
      out.Expand(replacement);
    }
    p += CharSize(*p);
  }
  return out.Finish();
}

Piece ByteMap::Apply(const Piece& piece, Rewriter& out) {
  out.Begin(piece, Rewriter::kTransform);
  for (const char* p = piece.text.data(); p < End(piece.text);) {
    spelled_.clear();
    if (IsAscii(*p)) {
      while (p < End(piece.text) && IsAscii(*p)) Append(spelled_, ByteLevelChar(Byte(*p++)));
      out.Take(spelled_);
    } else {
      for (uint32_t n = CharSize(*p); n > 0; --n) Append(spelled_, ByteLevelChar(Byte(*p++)));
      out.Expand(spelled_);
    }
  }
  return out.Finish();
}

Piece Replace::Apply(const Piece& piece, Rewriter& out) {
  matches_.clear();
  pattern_->FindAll(piece.text, matches_);
  if (matches_.empty()) return piece;
  out.Begin(piece, Rewriter::kSplice);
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

Piece Prepend::Apply(const Piece& piece, Rewriter& out) {
  if (unless_present_ && piece.text.starts_with(prefix_)) return piece;
  if (row_start_only_ && piece.home != 0) return piece;
  const size_t first = CharSize(piece.text[0]);
  out.Begin(piece, Rewriter::kSplice);
  // The prefix takes the first character's span. An empty one takes none, and the span is lost.
  if (!prefix_.empty()) out.Expand(prefix_);
  out.Insert(piece.text.substr(0, first));
  if (prefix_.empty()) out.Skip(1);
  out.Take(piece.text.substr(first));
  return out.Finish();
}

Piece Strip::Apply(const Piece& piece, Rewriter& out) {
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
