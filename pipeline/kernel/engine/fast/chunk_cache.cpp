#include "fast/chunk_cache.h"

#include <utility>

#include "fast/record.h"

namespace tokshard {
namespace {

// Records start at multiples of kUnit, so that a usual one lies in one cache line.
constexpr uint32_t kUnit = 32, kRecordBytes = 1 << 27, kKeptBytes = kRecordBytes / 4;
constexpr size_t kSmallRecordBytes = 1 << 19;  // A small job should not pay for huge pages.
constexpr size_t kFewestSlots = 1 << 12, kManySlots = 1 << 20,
                 kMostSlots = 2 * kRecordBytes / kUnit;
constexpr uint32_t kLongestProbe = 16;
constexpr uint8_t kNoRecord = 0xFD;  // Fills address 0. It is neither text nor a mark.

// A check against the wrong record reads as far as the longest text, and a copy overruns.
constexpr size_t kOverrun = ChunkCache::kLongestText + kPadding;

// A slot of the index is a *tag*, from the hash's top bits, above an address in units. 0 is free.
constexpr uint32_t kUnits = kRecordBytes / kUnit;

uint32_t Tag(uint32_t hash) { return (hash & ~(kUnits - 1)) | kUnits; }

uint32_t RecordSize(size_t text_size, size_t tokens) {
  const size_t bytes = text_size + sizeof(RecordHeader) + (sizeof(int32_t) + 2) * tokens;
  return static_cast<uint32_t>((bytes + kUnit - 1) / kUnit * kUnit);
}

// For a text of over kKeySize bytes.
uint32_t HashLong(Text text) {
  const size_t size = std::min(text.size(), ChunkCache::kLongestText);
  uint64_t hash = size;
  for (size_t i = 0; i < size; i += 16) {
    const char* const p = text.data() + std::min(i, size - 16);
    hash = PortableRecords::Mix(hash ^ Load64(p), Load64(p + 8));
  }
  return static_cast<uint32_t>(hash);
}

template <typename Records>
inline uint32_t Hash(Text text) {
  return text.size() > kKeySize ? HashLong(text)
                                : Records::Hash(text.data(), kKeySize - text.size());
}

// Sets each chunk's hash, and puts the first slot for that hash in `addresses`. The chunks of over
// kKeySize bytes are `long_chunks`. Each loop runs on to a multiple of eight chunks.
template <typename Records>
inline void HashAll(Tile& tile, std::span<const uint16_t> long_chunks, const uint32_t* slots,
                    uint32_t mask) {
  const size_t count = tile.chunk_count;
  for (size_t from = 0; from < count; from += 8) {
#pragma GCC unroll 8
    for (size_t k = 0; k < 8; ++k) {
      const size_t i = from + k;
      const uint32_t hash = tile.hashes[i] =
          Records::Hash(tile.text + tile.bounds[i], tile.slack[i]);
      __builtin_prefetch(slots + (hash & mask));
    }
  }
  for (const size_t i : long_chunks) tile.hashes[i] = HashLong(tile[i]);
  // Not a vector gather, which some processors' microcode makes several times slower.
  for (size_t from = 0; from < count; from += 8) {
#pragma GCC unroll 8
    for (size_t i = from; i < from + 8; ++i) tile.addresses[i] = slots[tile.hashes[i] & mask];
  }
  // `sizes` cannot tell a chunk that is too long from its own start, which may have a record.
  for (const size_t i : long_chunks) {
    if (tile[i].size() > ChunkCache::kLongestText) tile.addresses[i] = 0;
  }
}

// Both forms of Locate return the end of their list in `tile.listed`.
uint16_t* LocatePortably(Tile& tile, const uint32_t* slots, uint32_t mask) {
  uint16_t* end = tile.listed;
  for (size_t i = 0; i < tile.chunk_count + 8; ++i) {
    const int16_t size = static_cast<int16_t>(tile.bounds[i + 1] - tile.bounds[i]);
    tile.sizes[i] = static_cast<uint8_t>(std::min<int16_t>(size, 255));
    tile.slack[i] = static_cast<uint8_t>(std::max<int16_t>(kKeySize - size, 0));
  }
  for (size_t i = 0; i < tile.chunk_count; ++i) {
    if (tile.sizes[i] > kKeySize) *end++ = static_cast<uint16_t>(i);
  }
  HashAll<PortableRecords>(tile, {tile.listed, end}, slots, mask);
  end = tile.listed;
  for (size_t i = 0, count = tile.chunk_count; i < count; ++i) {
    const uint32_t unit = tile.addresses[i] ^ Tag(tile.hashes[i]);
    tile.addresses[i] = unit * kUnit;
    *end = static_cast<uint16_t>(i);
    end += unit >= kUnits;
  }
  return end;
}

template <typename Records>
inline bool EqualInSteps(const char* a, const char* b, size_t size) {
  size_t at = 0;
  for (; at + kKeySize < size; at += kKeySize) {
    if (!Records::Equal(a + at, b + at, kKeySize)) return false;
  }
  return Records::Equal(a + at, b + at, size - at);
}

// The hot loop.
template <typename Records, bool kSpans>
inline void CopyAll(const Tile& tile, size_t end, const char* records,
                    ChunkCache::Progress& progress, TokenBuffer& out) {
  int32_t* ids = out.ids.data() + out.size;
  Span* spans = out.offset(out.size);
  size_t i = progress.chunk;
  typename Records::Cursor cursor(progress.first);
  const char* text = tile.text + tile.bounds[i];
  const char* const text_end = tile.text + end;
  for (; text != text_end; ++i) {
    __builtin_prefetch(records + tile.addresses[i + Tile::kAhead]);
    const size_t size = tile.sizes[i];
    const char* const record = records + tile.addresses[i];
    const auto& header = *reinterpret_cast<const RecordHeader*>(record + size);
    const char* const tokens = record + size + sizeof header;
    const size_t count = header.count;
    auto copy_step = [&](size_t at) {
      std::memcpy(ids + at, tokens + sizeof *ids * at, sizeof *ids * kTokenStep);
      if constexpr (kSpans) cursor.WriteSpans(tokens + sizeof *ids * count + 2 * at, spans + at);
    };
    // The sizes need no comparing: a shorter text's mark would be among the bytes compared, and a
    // longer text would have text in place of the mark.
    if (header.mark == RecordHeader::kPlain && Records::Equal(record, text, size)) [[likely]] {
      copy_step(0);
    } else if (header.mark == RecordHeader::kOther && EqualInSteps<Records>(record, text, size)) {
      // Long records come in runs, so one that is due soon is likely to have a second line.
      __builtin_prefetch(records + tile.addresses[i + Tile::kAhead - 1] + 64);
      out.dropped += header.dropped;
      for (size_t at = 0; at < count; at += kTokenStep) copy_step(at);
    } else {
      break;
    }
    if constexpr (kSpans) cursor.Pass(header);
    ids += count;
    spans += count;
    text += size;
  }
  out.size = ids - out.ids.data();
  progress = {i, cursor.index()};
}

#ifdef TOKSHARD_VECTOR
[[gnu::flatten]] TOKSHARD_VECTOR uint16_t* LocateByVector(Tile& tile, const uint32_t* slots,
                                                          uint32_t mask) {
  const size_t count = tile.chunk_count;
  BitLister long_chunks(tile.listed);
  for (size_t i = 0; i < count; i += kByteLanes) {
    auto sizes_at = [&](size_t at) TOKSHARD_VECTOR {
      return Load<U16s>(tile.bounds + at + 1) - Load<U16s>(tile.bounds + at);
    };
    const U8s sizes = Narrow(sizes_at(i), sizes_at(i + kByteLanes / 2));
    const U8s key_size = U8s{} + uint8_t{kKeySize};
    Store(tile.sizes + i, sizes);
    Store(tile.slack + i, key_size - Min(sizes, key_size));
    long_chunks.AddSparse(Bits(U8s(sizes > key_size)));
  }
  HashAll<VectorRecords>(tile, {tile.listed, long_chunks.end()}, slots, mask);

  BitLister unfound(tile.listed);
  for (size_t from = 0; from < count; from += 8) {
    uint32_t found = 0;
    for (size_t k = 0; k < 8; k += kU32Lanes) {
      const U32s tags = (Load<U32s>(tile.hashes + from + k) & ~(kUnits - 1)) | kUnits;
      const U32s units = Load<U32s>(tile.addresses + from + k) ^ tags;
      Store(tile.addresses + from + k, units * kUnit);
      found |= Bits(U32s((units & (kUnits - 1)) == units)) << k;
    }
    unfound.Add<8>(~found);
  }
  uint16_t* end = unfound.end();
  while (end > tile.listed && end[-1] >= count) --end;
  return end;
}

template <bool kSpans>
[[gnu::flatten]] TOKSHARD_VECTOR void CopyByVector(const Tile& tile, size_t end,
                                                   const char* records,
                                                   ChunkCache::Progress& progress,
                                                   TokenBuffer& out) {
  CopyAll<VectorRecords, kSpans>(tile, end, records, progress, out);
}
#endif

}  // namespace

std::span<uint16_t> ChunkCache::Locate(Tile& tile) {
  const size_t count = tile.chunk_count;
  MakeRoom(count, tile.size);
  std::fill_n(tile.bounds + count + 1, Tile::kAhead, tile.bounds[count]);
  auto locate = LocatePortably;
#ifdef TOKSHARD_VECTOR
  if (vector_) locate = LocateByVector;
#endif
  uint16_t* const end = locate(tile, slots_.data(), mask_);
  std::fill_n(tile.addresses + count, Tile::kAhead + 1, 0);
  for (const uint32_t address : std::span(tile.addresses, Tile::kAhead)) {
    PrefetchLater(records_.data(), address);
  }
  return {tile.listed, end};
}

// Linear probing. What is found moves to the first slot, where Locate looks.
uint32_t ChunkCache::Search(uint32_t hash) {
  for (uint32_t i = 0; i < kLongestProbe; ++i) {
    uint32_t& slot = slots_[(hash + i) & mask_];
    if (slot == 0) break;
    if (const uint32_t unit = slot ^ Tag(hash); unit < kUnits) {
      std::swap(slot, slots_[hash & mask_]);
      __builtin_prefetch(&records_[unit * kUnit]);
      return unit * kUnit;
    }
  }
  return 0;
}

void ChunkCache::Copy(const Tile& tile, size_t end, Progress& progress, TokenBuffer& out) {
  out.Reserve(kMostTokensPerByte * (end - tile.bounds[progress.chunk]) + kTokenStep);
  auto copy = out.with_offsets ? CopyAll<PortableRecords, true> : CopyAll<PortableRecords, false>;
#ifdef TOKSHARD_VECTOR
  if (vector_) copy = out.with_offsets ? CopyByVector<true> : CopyByVector<false>;
#endif
  copy(tile, end, records_.data(), progress, out);
  // The slot led to another text with the same tag. Free it, or this chunk is never remembered.
  const size_t stop = progress.chunk;
  if (tile.bounds[stop] != end && tile.addresses[stop] != 0) slots_[tile.hashes[stop] & mask_] = 0;
}

void ChunkCache::MakeRoom(size_t texts, size_t bytes) {
  const size_t most = RecordSize(bytes, kMostTokensPerByte * bytes) + texts * 2 * kUnit;
  const size_t kept = end_;
  if (end_ <= kKeptBytes) kept_end_ = end_;
  if (end_ == 0 || end_ + most > kRecordBytes) {
    end_ = std::max(kept_end_, kUnit);
    Reindex(std::max<size_t>(mask_ + 1, kFewestSlots));
  }
  if (const size_t needed = end_ + most + kOverrun; needed > records_.capacity()) {
    records_.Reserve(needed <= kSmallRecordBytes ? needed : kRecordBytes + kOverrun, kept);
    std::memset(records_.data(), kNoRecord, kUnit);
  }
  // The index stays at most half full. While it is small, it grows in larger steps.
  while (2 * (count_ + texts) > mask_ && mask_ + 1 < kMostSlots) {
    const size_t size = size_t{mask_} + 1;
    Reindex(size < kManySlots ? 4 * size : 2 * size);
  }
}

void ChunkCache::Reindex(size_t size) {
  slots_.Reserve(size);
  std::fill_n(slots_.data(), size, 0);
  mask_ = static_cast<uint32_t>(size - 1);
  count_ = 0;
  // A few records at a time, so that their slots can be prefetched.
  std::array<std::pair<uint32_t, uint32_t>, 64> waiting;
  for (uint32_t address = kUnit; address < end_;) {
    size_t count = 0;
    for (; count < waiting.size() && address < end_; ++count) {
      const char* const record = &records_[address];
      const Text text = Between(record, FindMark(record));
#ifdef TOKSHARD_VECTOR
      const uint32_t hash = vector_ ? Hash<VectorRecords>(text) : Hash<PortableRecords>(text);
#else
      const uint32_t hash = Hash<PortableRecords>(text);
#endif
      __builtin_prefetch(&slots_[hash & mask_]);
      waiting[count] = {hash, address};
      address += RecordSize(text.size(), reinterpret_cast<const RecordHeader*>(End(text))->count);
    }
    for (const auto& [hash, at] : std::span(waiting).first(count)) Insert(hash, at);
  }
}

void ChunkCache::Insert(uint32_t hash, uint32_t address) {
  uint32_t i = 0;
  while (i + 1 < kLongestProbe && slots_[(hash + i) & mask_] != 0) ++i;
  slots_[(hash + i) & mask_] = Tag(hash) | address / kUnit;
  ++count_;
}

uint32_t ChunkCache::Remember(Text text, uint32_t hash, std::span<const int32_t> ids,
                              const ShortSpan* spans, uint32_t dropped) {
  const size_t count = ids.size();
  if (count > std::min<size_t>(kMostTokensPerByte * text.size(), UINT8_MAX) ||
      dropped > UINT8_MAX) {
    return 0;
  }
  const bool plain = text.size() <= kKeySize && count <= kTokenStep && dropped == 0;
  const RecordHeader header{plain ? RecordHeader::kPlain : RecordHeader::kOther,
                            static_cast<uint8_t>(count), static_cast<uint8_t>(dropped),
                            static_cast<uint8_t>(CountPaddedChars(text))};
  char* to = &records_[end_];
  PrefetchLater(to, 1024);
  auto append = [&](const void* from, size_t bytes) {
    size_t at = 0;
    do std::memcpy(to + at, static_cast<const char*>(from) + at, kKeySize);
    while ((at += kKeySize) < bytes);
    to += bytes;
  };
  append(text.data(), text.size());
  std::memcpy(to, &header, sizeof header);
  to += sizeof header;
  append(ids.data(), ids.size_bytes());
  append(spans, count * sizeof *spans);
  Insert(hash, end_);
  return std::exchange(end_, end_ + RecordSize(text.size(), count));
}

}  // namespace tokshard
