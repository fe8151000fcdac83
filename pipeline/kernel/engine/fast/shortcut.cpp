#include "fast/shortcut.h"

namespace tokshard {

Shortcut::Shortcut(Cuts* cuts, bool cached, bool vector, Output& out, Resolve resolve)
    : cuts_(cuts), cached_(cached), out_(out), resolve_(std::move(resolve)), cache_(vector) {}

// Gives each chunk its place, which is 0 for one that cannot be cached.
void Shortcut::PlaceChunks() {
  Chunks& chunks = *chunks_;
  uint32_t* const places = chunks.places;
  const std::span<uint32_t> strays = cache_.Locate(chunks);
  misses_.clear();
  auto missed = strays.begin();
  for (const uint32_t i : strays) {
    const Text chunk = chunks[i];
    const uint32_t hash = chunks.hashes[i];
    const bool fits = chunk.size() <= ChunkCache::kLongestText;
    places[i] = fits ? cache_.Search(hash) : 0;
    if (places[i] != 0 || !fits) continue;
    // A rare word often comes several times in one text.
    uint16_t& index = miss_by_hash_[hash % miss_by_hash_.size()];
    if (index >= misses_.size() || misses_[index].hash != hash) {
      index = static_cast<uint16_t>(misses_.size());
      misses_.emplace_back() = {chunk, hash};
    }
    places[i] = index;
    *missed++ = i;
  }
  if (misses_.empty()) return;

  const size_t size = out_.size;
  const uint32_t dropped = out_.dropped;
  resolve_(misses_);
  size_t start = size;
  for (Miss& miss : misses_) {
    miss.place = cache_.Remember(miss.text, miss.hash, {out_.ids.data() + start, miss.end - start},
                                 out_.offset(start), miss.dropped);
    start = miss.end;
  }
  out_.size = size;
  out_.dropped = dropped;
  for (const uint32_t i : std::span(strays.begin(), missed)) places[i] = misses_[places[i]].place;
}

void Shortcut::WriteUncached(Text chunk, uint32_t& first) {
  const size_t from = out_.size;
  Miss miss{chunk};
  resolve_({&miss, 1});
  const auto shift = static_cast<int32_t>(first);
  for (Span& span : std::span(out_.offset(from), out_.size - from)) {
    span = {span.start + shift, span.end + shift};
  }
  first += CountChars(chunk);
}

void Shortcut::Encode(const Piece& piece) {
  // With origins, tokens are placed in the piece first and moved to the row afterwards.
  const size_t from = out_.size;
  uint32_t first = piece.origins ? 0 : piece.first;
  const auto size = static_cast<uint32_t>(piece.text.size());
  Chunks& chunks = *chunks_;
  uint32_t* const bounds = chunks.bounds;
  chunks.text = piece.text.data();
  bounds[0] = 0;
  for (uint32_t scanned = 1; bounds[0] < size;) {
    const uint32_t to = cuts_ ? std::min(size, scanned + Cuts::kWindow) : size;
    uint32_t* end = cuts_ ? cuts_->Find(piece.text, scanned, to, bounds + 1) : bounds + 1;
    if (to == size) *end++ = size;
    chunks.count = end - (bounds + 1);
    if (cached_) PlaceChunks();
    for (size_t i = 0; i < chunks.count; ++i) {
      if (cached_) i = cache_.Copy(chunks, i, first, out_);
      if (i < chunks.count) WriteUncached(chunks[i], first);
    }
    bounds[0] = bounds[chunks.count];
    scanned = to;
  }
  if (!piece.origins) return;
  for (Span& span : std::span(out_.offset(from), out_.size - from)) {
    span = SpanOf(piece, span.start, span.end - 1);
  }
}

}  // namespace tokshard
