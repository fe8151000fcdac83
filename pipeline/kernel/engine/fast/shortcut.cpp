#include "fast/shortcut.h"

namespace tokshard {

Shortcut::Shortcut(Pipeline& pipeline, size_t level, std::optional<Cuts> cuts, bool cached,
                   bool vector, TokenBuffer& out)
    : Bypass(level),
      pipeline_(pipeline),
      cuts_(std::move(cuts)),
      cached_(cached),
      out_(out),
      cache_(vector) {}

// Sets the address of each chunk's record, which is 0 for a chunk that cannot be cached.
void Shortcut::FindRecords() {
  Tile& tile = *tile_;
  uint32_t* const addresses = tile.addresses;
  const std::span<uint32_t> unfound = cache_.Locate(tile);
  misses_.clear();
  miss_keys_.clear();
  auto missed = unfound.begin();
  for (const uint32_t i : unfound) {
    const Text chunk = tile[i];
    const uint32_t hash = tile.hashes[i];
    const bool fits = chunk.size() <= ChunkCache::kLongestText;
    addresses[i] = fits ? cache_.Search(hash) : 0;
    if (addresses[i] != 0 || !fits) continue;
    // A rare word often comes several times in one text.
    uint16_t& index = miss_by_hash_[hash % miss_by_hash_.size()];
    if (index >= misses_.size() || miss_keys_[index] != hash) {
      index = static_cast<uint16_t>(misses_.size());
      misses_.push_back({chunk});
      miss_keys_.push_back(hash);
    }
    addresses[i] = index;
    *missed++ = i;
  }
  if (misses_.empty()) return;

  const size_t size = out_.size;
  const uint32_t dropped = out_.dropped;
  pipeline_.EncodeSamples(misses_);
  size_t start = size;
  for (size_t i = 0; i < misses_.size(); ++i) {
    const auto& [text, end, left_out] = misses_[i];
    miss_keys_[i] = cache_.Remember(text, miss_keys_[i], {out_.ids.data() + start, end - start},
                                    out_.offset(start), left_out);
    start = end;
  }
  out_.size = size;
  out_.dropped = dropped;
  for (const uint32_t i : std::span(unfound.begin(), missed))
    addresses[i] = miss_keys_[addresses[i]];
}

void Shortcut::WriteUncached(Text chunk, uint32_t& first) {
  const size_t from = out_.size;
  Pipeline::Sample miss{chunk};
  pipeline_.EncodeSamples({&miss, 1});
  const auto shift = static_cast<int32_t>(first);
  for (Span& span : std::span(out_.offset(from), out_.size - from)) {
    span = {span.start + shift, span.end + shift};
  }
  first += CountChars(chunk);
}

void Shortcut::Encode(const Piece& piece) {
  // With origins, spans first count the piece's characters, and are moved to the row afterwards.
  const size_t from = out_.size;
  uint32_t first = piece.origins ? 0 : piece.first;
  const auto size = static_cast<uint32_t>(piece.text.size());
  Tile& tile = *tile_;
  uint32_t* const bounds = tile.bounds;
  tile.text = piece.text.data();
  bounds[0] = 0;
  for (uint32_t scanned = 1; bounds[0] < size;) {
    const uint32_t to = cuts_ ? std::min(size, scanned + Cuts::kTileSize) : size;
    uint32_t* end = cuts_ ? cuts_->Find(piece.text, scanned, to, bounds + 1) : bounds + 1;
    if (to == size) *end++ = size;
    tile.count = end - (bounds + 1);
    if (cached_) FindRecords();
    for (size_t i = 0; i < tile.count; ++i) {
      if (cached_) i = cache_.Copy(tile, i, first, out_);
      if (i < tile.count) WriteUncached(tile[i], first);
    }
    bounds[0] = bounds[tile.count];
    scanned = to;
  }
  if (!piece.origins) return;
  for (Span& span : std::span(out_.offset(from), out_.size - from)) {
    span = SpanOf(piece, span.start, span.end - 1);
  }
}

}  // namespace tokshard
