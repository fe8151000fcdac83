#include "shortcut.h"

namespace tokshard {

Shortcut::Shortcut(const Cuts* cuts, bool cached, bool vector, Output& out, Fallback fallback)
    : cuts_(cuts),
      cached_(cached),
      vector_(vector),
      out_(out),
      fallback_(std::move(fallback)),
      cache_(vector),
      bounds_(kWindow + kAhead + 16) {}

// Returns the chunk's length in characters.
[[gnu::noinline]] uint32_t Shortcut::EncodeSlowly(Text chunk, uint32_t first) {
  if (const uint32_t chars = cache_.Recall(chunk, first, out_)) return chars;
  const size_t from = out_.size, verbatim = out_.verbatim.size();
  const uint32_t dropped = out_.dropped, chars = CountChars(chunk);
  fallback_(Piece{chunk, nullptr, first, first});
  if (cached_ && out_.verbatim.size() == verbatim) {
    cache_.Remember(chunk, chars, first, out_, from, out_.dropped - dropped);
  }
  return chars;
}

// The hot loop, over the chunks between bounds_[0] and bounds_[count]. `first` is the index of the
// first character, and the index after the last is returned.
template <typename Entries>
inline uint32_t Shortcut::EncodeChunks(const char* text, size_t count, uint32_t first) {
  uint32_t* const bounds = bounds_.data();
  std::fill_n(bounds + count + 1, kAhead, bounds[count]);
  uint32_t hashes[kAhead];
  const Entry* entries = cache_.entries();
  uint32_t mask = cache_.mask();
  auto look_ahead = [&](size_t i) {
    const uint32_t hash = Entries::Hash(text + bounds[i], bounds[i + 1] - bounds[i]);
    __builtin_prefetch(entries + (hash & mask));
    hashes[i % kAhead] = hash;
  };
  for (size_t i = 0; i < std::min<size_t>(count, kAhead); ++i) look_ahead(i);

  for (size_t i = 0; i < count;) {
    out_.Reserve((count - i) * kInlineTokens);
    int32_t* const ids = out_.ids.data() + out_.size;
    Span* const spans = out_.offset(out_.size);
    size_t written = 0;
    for (; i < count; ++i) {
      const Entry& entry = entries[hashes[i % kAhead] & mask];
      look_ahead(i + kAhead);
      const uint32_t size = bounds[i + 1] - bounds[i];
      if (!Entries::Holds(entry, text + bounds[i], size) || size > kKeySize || entry.count == 0) {
        break;
      }
      Entries::Write(entry, static_cast<int32_t>(first), ids + written, spans + written);
      written += entry.count;
      first += entry.chars;
    }
    out_.size += written;
    if (i == count) break;
    first += EncodeSlowly(Between(text + bounds[i], text + bounds[i + 1]), first);
    entries = cache_.entries();
    mask = cache_.mask();
    ++i;
  }
  return first;
}

#if TOKSHARD_X86
[[gnu::flatten]] TOKSHARD_AVX2 uint32_t Shortcut::EncodeChunksAvx2(const char* text, size_t count,
                                                                   uint32_t first) {
  return EncodeChunks<Avx2Entries>(text, count, first);
}
#endif

void Shortcut::Encode(const Piece& piece) {
  if (piece.starts_unplaced()) return fallback_(piece);

  // With origins, tokens are placed in the piece first and moved to the row afterwards.
  const size_t from = out_.size;
  uint32_t first = piece.origins ? 0 : piece.first;
  const auto size = static_cast<uint32_t>(piece.text.size());
  bounds_[0] = 0;
  for (uint32_t scanned = 1; bounds_[0] < size;) {
    const uint32_t to = cuts_ ? std::min(size, scanned + kWindow) : size;
    uint32_t* end = cuts_ ? cuts_->Find(piece.text, scanned, to, &bounds_[1]) : &bounds_[1];
    if (to == size) *end++ = size;
    const size_t count = end - &bounds_[1];
#if TOKSHARD_X86
    first = vector_ ? EncodeChunksAvx2(piece.text.data(), count, first)
                    : EncodeChunks<PortableEntries>(piece.text.data(), count, first);
#else
    first = EncodeChunks<PortableEntries>(piece.text.data(), count, first);
#endif
    bounds_[0] = bounds_[count];
    scanned = to;
  }
  if (!piece.origins) return;
  for (Span& span : std::span(out_.offset(from), out_.size - from)) {
    span = {static_cast<int32_t>(piece.origins[span.start].start()),
            static_cast<int32_t>(piece.origins[span.end - 1].end())};
  }
}

}  // namespace tokshard
