// Builds a rewritten piece and its origins by the reference's rule, which is positional: a new
// character either takes the next old character's origin, or repeats the origin last taken.
#pragma once

#include <span>

#include "text/buffer.h"
#include "text/limits.h"

namespace tokshard {

class Rewriter {
 public:
  // The reference has two ways to rewrite. They differ only on a piece that starts with inserted
  // characters: a transform keeps those, and also rewrites them, so they appear twice. Such a piece
  // is *disturbed*.
  enum Kind { kSplice, kTransform };

  explicit Rewriter(RowLimits& limits) : limits_(limits) {}

  // Whether a rewrite that changes no character still changes this piece.
  static bool Disturbs(const Piece& piece, Kind kind) {
    return kind == kTransform && piece.starts_inserted() && piece.may_be_disturbed;
  }

  RowLimits& limits() { return limits_; }

  void Begin(const Piece& old, Kind kind);

  // Appends characters that each take the next old origin.
  void Take(Text text) {
    if (text.empty()) return;
    std::memcpy(Room(text.size()), text.data(), text.size());
    Took(text.size(), CountChars(text));
  }

  // Take in two steps: write the bytes at Room(), overrunning by up to kPadding, then call Took.
  char* Room(size_t bytes) {
    if (size_ + bytes > text_counted_) [[unlikely]] {
      limits_.Hold(&text_, text_counted_ = size_ + bytes + RowLimits::kSmall);
    }
    text_.Reserve(size_ + bytes + kPadding, size_);
    return text_.data() + size_;
  }
  void Took(size_t bytes, uint32_t chars);

  // Like Took, for characters that came from the next `old_chars` old ones: each has the origin of
  // the one that `sources` names, counted from 0. Not for a piece that is disturbed or all
  // inserted.
  void Spread(size_t bytes, std::span<const uint32_t> sources, uint32_t old_chars);

  // Appends characters that repeat the origin last taken or skipped.
  void Insert(Text text);

  // Appends the first character with the next old origin, and the others with the same.
  void Expand(Text text) {
    const size_t first = CharSize(text[0]);
    Take(text.substr(0, first));
    Insert(text.substr(first));
  }

  // Passes over old characters.
  void Skip(uint32_t chars) { next_ = std::min(next_ + chars, old_chars_); }

  // Makes the character last inserted take the next old origin, as if Take had written it.
  void Retake();

  // The result lives until the next Begin.
  const Piece& Finish();

  // Begin to Finish in one, for a piece with no origins: puts `chars` characters before it, which
  // share its first character's origin.
  const Piece& Prefixed(const Piece& old, Text prefix, uint32_t chars);

 private:
  void Lengthen(size_t bytes);
  bool InStep(uint32_t index);
  Origin* AppendOrigins(uint32_t chars);
  Origin TakeOrigin();

  RowLimits& limits_;
  Piece old_;
  Piece result_;
  uint32_t old_chars_ = 0;  // Counted only for a disturbed piece: no other can run out.
  uint32_t next_ = 0;       // The old character whose origin is taken next.
  bool disturbed_ = false;

  Buffer<char> text_;
  size_t size_ = 0;
  size_t text_counted_ = 0;     // `limits_` has been told of this many bytes,
  size_t origins_counted_ = 0;  // and of this many origins.
  uint32_t chars_ = 0;

  // While new character i has the origin of old character base_ + i, no origin is written.
  bool in_step_ = true;
  uint32_t base_ = 0;
  Buffer<Origin> origins_;
};

}  // namespace tokshard
