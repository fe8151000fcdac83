#include "fast/misses.h"

#include <utility>

namespace tokshard {

void Misses::Resolve(Tile& tile, std::span<uint16_t> unfound, ChunkCache& cache) {
  misses_.clear();
  auto missed = unfound.begin();
  for (const uint16_t i : unfound) {
    const Text chunk = tile[i];
    const uint32_t hash = tile.hashes[i];
    const bool fits = chunk.size() <= ChunkCache::kLongestText;
    tile.addresses[i] = fits ? cache.Search(hash) : 0;
    if (tile.addresses[i] != 0 || !fits) continue;
    // A rare word often comes several times in one text.
    uint16_t& index = miss_by_hash_[hash % miss_by_hash_.size()];
    if (index >= misses_.size() || misses_[index].hash != hash) {
      index = static_cast<uint16_t>(misses_.size());
      misses_.emplace_back(chunk, hash);
    }
    tile.addresses[i] = index;
    *missed++ = i;
  }
  RememberAll(cache);
  for (const size_t i : std::span(unfound.begin(), missed))
    tile.addresses[i] = misses_[tile.addresses[i]].address;
}

void Misses::RememberAll(ChunkCache& cache) {
  constexpr size_t kEnoughBytes = 4096;  // The model's arrays for this much fit the nearest caches.
  for (auto next = misses_.begin(); next != misses_.end();) {
    const auto first = next;
    words_.Truncate(0);
    for (; next != misses_.end() && words_.text().size() < kEnoughBytes; ++next) {
      // A regex has run out of time. Each other miss might too, after its row has already failed.
      if (!ListWords(*next)) return;
    }
    RememberListed({first, next}, cache);
  }
}

// Returns false if an operation fails.
inline bool Misses::ListWords(Miss& miss) {
  const size_t start = words_.count();
  try {
    auto add = [&](const Piece& word) { miss.listed = miss.listed && words_.Add(word); };
    if (!bare_words_.Add(miss.text, words_))
      pipeline_.RunOperations(level_, pipeline_.listing_level(), Piece{miss.text}, add);
  } catch (const RowFailure&) {
    return false;
  }
  if (!miss.listed) words_.Truncate(start);
  miss.words_end = static_cast<uint32_t>(words_.count());
  return true;
}

void Misses::RememberListed(std::span<Miss> misses, ChunkCache& cache) {
  pipeline_.model().EncodeWords(words_, tokens_);
  auto has_declined = [&](size_t start, size_t end) {
    int32_t all_ids = 0;
    for (size_t i = start; i < end; ++i) all_ids |= tokens_.ids[i];
    return all_ids < 0;
  };
  size_t start = tokens_.bounds[0];
  const bool any_declined = has_declined(start, tokens_.bounds[words_.count()]);
  for (const Miss& miss : misses) cache.Expect(miss.hash);
  for (Miss& miss : misses) {
    const size_t end = tokens_.bounds[miss.words_end];
    miss.address = !miss.listed || (any_declined && has_declined(start, end))
                       ? RememberAlone(miss, cache)
                       : cache.Remember(miss.text, miss.hash, {&tokens_.ids[start], end - start},
                                        &tokens_.spans[start], 0);
    start = end;
  }
}

uint32_t Misses::RememberAlone(const Miss& miss, ChunkCache& cache) {
  const size_t size = out_.size;
  const uint32_t dropped = out_.dropped;
  std::array<int32_t, 2 * ChunkCache::kLongestText> ids;
  std::array<ShortSpan, ids.size()> spans;
  uint32_t address = 0;
  const bool trims = std::exchange(out_.trims, out_.may_trim);  // A record serves every batch.
  try {
    pipeline_.EncodeFrom(level_, Piece{miss.text});
    // A negative id holds for one batch only: see TokenBuffer::Verbatim.
    size_t count = 0;
    for (; size + count < out_.size && count < ChunkCache::kLongestText &&
           out_.ids[size + count] >= 0;
         ++count) {
      const Span span = *out_.offset(size + count);
      ids[count] = out_.ids[size + count];
      spans[count] = {static_cast<uint8_t>(span.start), static_cast<uint8_t>(span.end)};
    }
    if (size + count == out_.size) {
      address = cache.Remember(miss.text, miss.hash, {ids.data(), count}, spans.data(),
                               out_.dropped - dropped);
    }
  } catch (const RowFailure&) {
    // It fails again when it is written, and then its row is known.
  }
  out_.size = size;
  out_.dropped = dropped;
  out_.trims = trims;
  return address;
}

}  // namespace tokshard
