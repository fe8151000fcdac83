#include "fast/chunk_cache.h"

#include <utility>

#include "fast/record.h"

namespace tokshard {
namespace {

// Records start at multiples of kUnit, so that a usual one lies in one cache line.
constexpr uint32_t kUnit = 32, kRecordBytes = 1 << 25;
constexpr size_t kSmallRecordBytes = 1 << 19;  // A small job should not pay for huge pages.
constexpr size_t kFewestSlots = 1 << 12, kMostSlots = 2 * kRecordBytes / kUnit;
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

template <typename Records>
inline uint32_t Hash(Text text) {
  if (text.size() <= kKeySize) [[likely]] {
    return Records::Hash(text);
  }
  const size_t size = std::min(text.size(), ChunkCache::kLongestText);
  uint64_t hash = size;
  for (size_t i = 0; i < size; i += 16) {
    const char* const p = text.data() + std::min(i, size - 16);
    hash = PortableRecords::Mix(hash ^ Load64(p), Load64(p + 8));
  }
  return static_cast<uint32_t>(hash);
}

// Sets each chunk's hash, and puts the first slot for that hash in `addresses`.
template <typename Records>
inline void HashAll(Tile& tile, const uint32_t* slots, uint32_t mask) {
  const char* const text = tile.text;
  size_t start = tile.bounds[0];
  for (size_t i = 0, count = tile.count; i < count; ++i) {
    const size_t end = tile.bounds[i + 1];
    const uint32_t hash = Hash<Records>({text + start, end - start});
    tile.hashes[i] = hash;
    __builtin_prefetch(slots + (hash & mask));
    start = end;
  }
  // Not a vector gather, which some processors' microcode makes several times slower.
#pragma GCC unroll 4
  for (size_t i = 0, count = tile.count; i < count; ++i) {
    tile.addresses[i] = slots[tile.hashes[i] & mask];
  }
}

// Turns the slots into addresses, from chunk `from` on. Lists those whose slot has another tag.
uint32_t* AddressPortably(Tile& tile, size_t from, uint32_t* unfound) {
  for (size_t i = from; i < tile.count; ++i) {
    const uint32_t unit = tile.addresses[i] ^ Tag(tile.hashes[i]);
    tile.addresses[i] = unit * kUnit;
    *unfound = static_cast<uint32_t>(i);
    unfound += unit >= kUnits || tile[i].size() > ChunkCache::kLongestText;
  }
  return unfound;
}

template <typename Records>
inline bool EqualInSteps(const char* a, const char* b, size_t size) {
  size_t at = 0;
  for (; at + kKeySize < size; at += kKeySize) {
    if (!Records::Equal(a + at, b + at, kKeySize)) return false;
  }
  return Records::Equal(a + at, b + at, size - at);
}

// The hot loop. It needs no count, since it stops at address 0, which follows the last chunk. A
// chunk of over 255 bytes has that address too, so a size fits a byte.
template <typename Records>
inline size_t CopyAll(const Tile& tile, size_t i, const char* records, uint32_t& first,
                      TokenBuffer& out) {
  int32_t* ids = out.ids.data() + out.size;
  Span* spans = out.offset(out.size);
  typename Records::Cursor cursor(static_cast<int32_t>(first));
  const char* text = tile.text + tile.bounds[i];
  // Copies chunk i and moves on, if its record has this mark and holds its text. The sizes need no
  // comparing: a shorter text's mark would be among the bytes compared, and a longer text would
  // have text in place of the mark.
  auto copy = [&]<uint8_t kMark> {
    __builtin_prefetch(records + tile.addresses[i + Tile::kAhead]);
    const size_t size = static_cast<uint8_t>(tile.bounds[i + 1] - tile.bounds[i]);
    const char* const record = records + tile.addresses[i];
    const auto& header = *reinterpret_cast<const RecordHeader*>(record + size);
    constexpr auto kEqual = kMark == RecordHeader::kPlain ? Records::Equal : EqualInSteps<Records>;
    if (header.mark != kMark || !kEqual(record, text, size)) return false;
    const char* const tokens = record + size + sizeof header;
    const size_t count = header.count;
    size_t steps_end = 1;
    if constexpr (kMark == RecordHeader::kOther) {
      // Long records come in runs, so one that is due soon is likely to have a second line.
      __builtin_prefetch(records + tile.addresses[i + Tile::kAhead - 1] + 64);
      out.dropped += header.dropped;
      steps_end = count;
    }
    const typename Records::Cursor start = cursor;
    cursor.Pass(header);
    for (size_t at = 0; at < steps_end; at += kTokenStep) {
      std::memcpy(ids + at, tokens + sizeof *ids * at, sizeof *ids * kTokenStep);
      start.WriteSpans(tokens + sizeof *ids * count + 2 * at, spans + at);
    }
    ids += count;
    spans += count;
    text += size;
    ++i;
    return true;
  };
  do {
    while (copy.template operator()<RecordHeader::kPlain>()) continue;
  } while (copy.template operator()<RecordHeader::kOther>());
  out.size = ids - out.ids.data();
  first = static_cast<uint32_t>(cursor.index());
  return i;
}

#if TOKSHARD_X86
TOKSHARD_AVX2 inline __m256i All(size_t value) {
  return _mm256_set1_epi32(static_cast<int>(value));
}

[[gnu::flatten]] TOKSHARD_AVX2 uint32_t* LocateAvx2(Tile& tile, const uint32_t* slots,
                                                    uint32_t mask) {
  HashAll<Avx2Records>(tile, slots, mask);
  uint32_t* unfound = tile.unfound;
  size_t i = 0;
  for (const size_t count = tile.count; i + 8 <= count; i += 8) {
    const __m256i hashes = Load256(tile.hashes + i);
    const __m256i tags = _mm256_or_si256(_mm256_andnot_si256(All(kUnits - 1), hashes), All(kUnits));
    const __m256i units = _mm256_xor_si256(Load256(tile.addresses + i), tags);
    Store256(tile.addresses + i, _mm256_slli_epi32(units, std::countr_zero(kUnit)));
    const __m256i sizes = _mm256_sub_epi32(Load256(tile.bounds + i + 1), Load256(tile.bounds + i));
    const __m256i excess =
        _mm256_or_si256(_mm256_andnot_si256(All(kUnits - 1), units),
                        _mm256_andnot_si256(All(ChunkCache::kLongestText), sizes));
    const __m256i found = _mm256_cmpeq_epi32(excess, _mm256_setzero_si256());
    unfound = AppendPositions<1>(~_mm256_movemask_ps(_mm256_castsi256_ps(found)),
                                 static_cast<uint32_t>(i), unfound);
  }
  return AddressPortably(tile, i, unfound);
}

[[gnu::flatten]] TOKSHARD_AVX2 size_t CopyAvx2(const Tile& tile, size_t from, const char* records,
                                               uint32_t& first, TokenBuffer& out) {
  return CopyAll<Avx2Records>(tile, from, records, first, out);
}
#endif

}  // namespace

std::span<uint32_t> ChunkCache::Locate(Tile& tile) {
  const size_t bytes = tile.bounds[tile.count] - tile.bounds[0];
  MakeRoom(tile.count, std::min(bytes, kLongestText * tile.count));
  std::fill_n(tile.addresses + tile.count, Tile::kAhead + 1, 0);
  tile.bounds[tile.count + 1] = tile.bounds[tile.count];
  uint32_t* unfound_end = nullptr;
#if TOKSHARD_X86
  if (vector_) unfound_end = LocateAvx2(tile, slots_.data(), mask_);
#endif
  if (!vector_) {
    HashAll<PortableRecords>(tile, slots_.data(), mask_);
    unfound_end = AddressPortably(tile, 0, tile.unfound);
  }
  for (const uint32_t address : std::span(tile.addresses, std::min(tile.count, Tile::kAhead))) {
    PrefetchLater(records_.data(), address);
  }
  return {tile.unfound, unfound_end};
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

size_t ChunkCache::Copy(const Tile& tile, size_t from, uint32_t& first, TokenBuffer& out) {
  // A record has at most kTokenStep more tokens than bytes, and a copy overruns by fewer.
  const size_t left = tile.count - from;
  const size_t bytes = tile.bounds[tile.count] - tile.bounds[from];
  out.Reserve(std::min(bytes, kLongestText * left) + (left + 1) * kTokenStep);
#if TOKSHARD_X86
  const size_t stop = vector_ ? CopyAvx2(tile, from, records_.data(), first, out)
                              : CopyAll<PortableRecords>(tile, from, records_.data(), first, out);
#else
  const size_t stop = CopyAll<PortableRecords>(tile, from, records_.data(), first, out);
#endif
  // The slot led to another text with the same tag. Free it, or this chunk is never remembered.
  if (stop < tile.count && tile.addresses[stop] != 0) slots_[tile.hashes[stop] & mask_] = 0;
  return stop;
}

void ChunkCache::MakeRoom(size_t texts, size_t bytes) {
  const size_t most = RecordSize(bytes, bytes) + texts * (RecordSize(0, kTokenStep) + kUnit);
  const size_t kept = end_;
  if (end_ == 0 || end_ + most > kRecordBytes) {
    end_ = kUnit;
    Reindex(std::max<size_t>(mask_ + 1, kFewestSlots));
  }
  if (const size_t needed = end_ + most + kOverrun; needed > records_.capacity()) {
    records_.Reserve(needed <= kSmallRecordBytes ? needed : kRecordBytes + kOverrun, kept);
    std::memset(records_.data(), kNoRecord, kUnit);
  }
  // The index stays at most half full.
  while (2 * (count_ + texts) > mask_ && mask_ + 1 < kMostSlots) {
    Reindex(std::min(4 * (size_t{mask_} + 1), kMostSlots));
  }
}

void ChunkCache::Reindex(size_t size) {
  slots_.Reserve(size);
  std::fill_n(slots_.data(), size, 0);
  mask_ = static_cast<uint32_t>(size - 1);
  count_ = 0;
  for (uint32_t address = kUnit; address < end_;) {
    const char* const record = &records_[address];
    const Text text = Between(record, FindMark(record));
#if TOKSHARD_X86
    Insert(vector_ ? Hash<Avx2Records>(text) : Hash<PortableRecords>(text), address);
#else
    Insert(Hash<PortableRecords>(text), address);
#endif
    address += RecordSize(text.size(), reinterpret_cast<const RecordHeader*>(End(text))->count);
  }
}

void ChunkCache::Insert(uint32_t hash, uint32_t address) {
  uint32_t i = 0;
  while (i + 1 < kLongestProbe && slots_[(hash + i) & mask_] != 0) ++i;
  slots_[(hash + i) & mask_] = Tag(hash) | address / kUnit;
  ++count_;
}

uint32_t ChunkCache::Remember(Text text, uint32_t hash, std::span<const int32_t> ids,
                              const Span* spans, uint32_t dropped) {
  const size_t count = ids.size();
  if (count > std::min<size_t>(text.size() + kTokenStep, UINT8_MAX) || dropped > UINT8_MAX) {
    return 0;
  }
  const bool plain = text.size() <= kKeySize && count <= kTokenStep && dropped == 0;
  const RecordHeader header{plain ? RecordHeader::kPlain : RecordHeader::kOther,
                            static_cast<uint8_t>(count), static_cast<uint8_t>(dropped),
                            static_cast<uint8_t>(CountChars(text))};
  char* to = &records_[end_];
  PrefetchLater(to, 1024);
  for (size_t i = 0; i < text.size(); i += kKeySize) std::memcpy(to + i, &text[i], kKeySize);
  to += text.size();
  std::memcpy(to, &header, sizeof header);
  to += sizeof header;
  int32_t all_ids = 0;
  for (size_t i = 0; i < count; ++i) {
    all_ids |= ids[i];
    std::memcpy(to + sizeof(int32_t) * i, &ids[i], sizeof(int32_t));
    to[sizeof(int32_t) * count + 2 * i] = static_cast<char>(spans[i].start);
    to[sizeof(int32_t) * count + 2 * i + 1] = static_cast<char>(spans[i].end);
  }
  if (all_ids < 0) return 0;  // Such an id holds for one row: see TokenBuffer::Verbatim.
  Insert(hash, end_);
  return std::exchange(end_, end_ + RecordSize(text.size(), count));
}

}  // namespace tokshard
