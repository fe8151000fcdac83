#include "shortcut.h"

namespace tokshard {

Shortcut::Shortcut(const Cuts* cuts, bool cached, bool vector, Output& out, Resolve resolve)
    : cuts_(cuts),
      cached_(cached),
      vector_(vector),
      out_(out),
      resolve_(std::move(resolve)),
      cache_(vector),
      bounds_(kWindow + kAhead + 16) {}

// Returns the chunk's length in characters. A rare word often comes several times in one text.
[[gnu::noinline]] uint32_t Shortcut::SetAside(Text chunk, uint32_t hash, uint32_t first) {
  uint16_t& index = miss_by_hash_[hash % miss_by_hash_.size()];
  if (index < misses_.size() && misses_[index].text == chunk) {
    gaps_.emplace_back() = {out_.size, index, first};
  } else {
    index = static_cast<uint16_t>(misses_.size());
    gaps_.emplace_back() = {out_.size, index, first};
    misses_.emplace_back() = {chunk, first, CountChars(chunk)};
  }
  return misses_[index].chars;
}

void Shortcut::FillGaps() {
  const size_t known_end = out_.size, verbatim = out_.verbatim.size();
  const uint32_t dropped = out_.dropped;
  resolve_(misses_);
  auto start_of = [&](size_t miss) { return miss == 0 ? known_end : misses_[miss - 1].end; };
  if (cached_ && out_.verbatim.size() == verbatim) {
    for (size_t i = 0; i < misses_.size(); ++i) {
      const Miss& miss = misses_[i];
      cache_.Remember(miss.text, miss.chars, miss.first,
                      {out_.ids.data() + start_of(i), miss.end - start_of(i)},
                      out_.offset(start_of(i)), miss.dropped);
    }
  }
  if (gaps_.size() == 1 && gaps_[0].at == known_end) return;

  found_ids_.assign(out_.ids.data() + known_end, out_.ids.data() + out_.size);
  found_spans_.assign(out_.offset(known_end), out_.offset(out_.size));
  size_t shift = 0;
  out_.dropped = dropped;
  for (const Gap& gap : gaps_) {
    shift += misses_[gap.miss].end - start_of(gap.miss);
    out_.dropped += misses_[gap.miss].dropped;
  }
  out_.size = known_end;
  out_.Reserve(shift);
  out_.size += shift;

  // From the back, so that each known token moves once.
  int32_t* const ids = out_.ids.data();
  size_t end = known_end;
  for (auto gap = gaps_.rbegin(); gap != gaps_.rend(); end = gap++->at) {
    std::copy_backward(ids + gap->at, ids + end, ids + end + shift);
    std::copy_backward(out_.offset(gap->at), out_.offset(end), out_.offset(end + shift));
    const Miss& miss = misses_[gap->miss];
    const size_t found = start_of(gap->miss) - known_end, count = miss.end - start_of(gap->miss);
    const auto moved = static_cast<int32_t>(gap->first - miss.first);
    shift -= count;
    Span* const spans = out_.offset(gap->at + shift);
    for (size_t i = 0; i < count; ++i) {
      ids[gap->at + shift + i] = found_ids_[found + i];
      spans[i] = {found_spans_[found + i].start + moved, found_spans_[found + i].end + moved};
    }
  }
}

// The hot loop, over the chunks between bounds_[0] and bounds_[count]. `first` is the index of the
// first character, and the index after the last is returned.
template <typename Entries>
inline uint32_t Shortcut::EncodeChunks(const char* text, size_t count, uint32_t first) {
  uint32_t* const bounds = bounds_.data();
  std::fill_n(bounds + count + 1, kAhead, bounds[count]);
  auto chunk = [&](size_t i) { return Text(text + bounds[i], bounds[i + 1] - bounds[i]); };
  const Entry* const entries = cache_.entries();
  const uint32_t mask = cache_.mask();
  uint32_t homes[kAhead] = {};
  auto look_ahead = [&](size_t i) {
    homes[i % kAhead] = Entries::Hash(Entries::KeyOf(chunk(i))) & mask;
    __builtin_prefetch(entries + homes[i % kAhead]);
  };
  for (size_t i = 0; i < std::min<size_t>(count, kAhead); ++i) look_ahead(i);

  for (size_t i = 0; i < count; ++i) {
    out_.Reserve((count - i) * kInlineTokens);
    int32_t* const ids = out_.ids.data() + out_.size;
    Span* const spans = out_.offset(out_.size);
    size_t written = 0;
    uint32_t home = 0;
    for (; i < count; ++i) {
      home = homes[i % kAhead];
      look_ahead(i + kAhead);
      const Entry& entry = entries[home];
      const Text current = chunk(i);
      if (!Entries::Holds(entry, Entries::KeyOf(current)) || current.size() > kKeySize ||
          entry.count == 0) {
        break;
      }
      Entries::Write(entry.ids, entry.spans, first, ids + written, spans + written);
      written += entry.count;
      first += entry.chars;
    }
    out_.size += written;
    if (i == count) break;
    const uint32_t chars = cache_.Recall<Entries>(chunk(i), first, out_);
    first += chars ? chars : SetAside(chunk(i), home, first);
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
    misses_.clear();
    gaps_.clear();
#if TOKSHARD_X86
    first = vector_ ? EncodeChunksAvx2(piece.text.data(), count, first)
                    : EncodeChunks<PortableEntries>(piece.text.data(), count, first);
#else
    first = EncodeChunks<PortableEntries>(piece.text.data(), count, first);
#endif
    if (!gaps_.empty()) FillGaps();
    bounds_[0] = bounds_[count];
    scanned = to;
  }
  if (!piece.origins) return;
  for (Span& span : std::span(out_.offset(from), out_.size - from)) {
    span = SpanOf(piece, span.start, span.end - 1);
  }
}

}  // namespace tokshard
