#include "chunk_cache.h"

namespace tokshard {
namespace {

constexpr size_t kFewestEntries = size_t{1} << 12;
constexpr size_t kMostEntries = size_t{1} << 18;      // 16 MiB
constexpr size_t kMostRecordWords = size_t{1} << 23;  // 32 MiB
constexpr size_t kMostTokens = 512;

size_t Words(size_t bytes) { return (bytes + 3) / 4; }

}  // namespace

ChunkCache::ChunkCache(bool vector) : vector_(vector) { Reset(kFewestEntries); }

void ChunkCache::Reset(size_t size) {
  entries_.Reserve(size);
  std::memset(entries_.data(), 0, size * sizeof(Entry));
  mask_ = static_cast<uint32_t>(size - 1);
}

// A small job should not pay for a large table.
void ChunkCache::Grow() {
  const Buffer<Entry> old = std::move(entries_);
  const size_t size = size_t{mask_} + 1;
  Reset(std::min(16 * size, kMostEntries));
  for (size_t i = 0; i < size; ++i) {
    if (old[i].chars != 0) Insert(old[i]);
  }
}

// A long text's key is a hash, after a zero word that no short text's key starts with.
Key ChunkCache::LongKeyOf(Text text) {
  const auto size = static_cast<uint32_t>(text.size());
  uint64_t hash = 0;
  for (uint32_t i = 0; i < size; i += 16) {
    const char* const p = text.data() + std::min(i, size - 16);
    hash = PortableEntries::Mix(hash ^ Load64(p), Load64(p + 8));
  }
  return {0, hash, size, 0};
}

uint32_t ChunkCache::Home(const Key& key) const {
#if TOKSHARD_X86
  if (vector_) return Avx2Entries::Hash(key) & mask_;
#endif
  return PortableEntries::Hash(key) & mask_;
}

// An entry lives at its home or next door. The one used last is at home, where the hot loop looks.
void ChunkCache::Insert(const Entry& entry) {
  const uint32_t home = Home(entry.key);
  if (entries_[home].chars != 0) entries_[home ^ 1] = entries_[home];
  entries_[home] = entry;
}

void ChunkCache::Remember(Text text, uint32_t chars, uint32_t first,
                          std::span<const int32_t> tokens, const Span* token_spans,
                          uint32_t dropped) {
  const size_t count = tokens.size();
  if (text.size() > kLongestText || count > kMostTokens || dropped > kMostTokens) return;
  if (++inserted_ > mask_ / 4 && mask_ + 1 < kMostEntries) Grow();

  Entry entry{};
  entry.key = text.size() > kKeySize ? LongKeyOf(text) : PortableEntries::KeyOf(text);
  entry.chars = static_cast<uint16_t>(chars);
  int32_t* ids = entry.ids;
  uint8_t* spans = entry.spans;
  if (count > 0 && count <= kInlineTokens && dropped == 0 && text.size() <= kKeySize) {
    entry.count = static_cast<uint8_t>(count);
  } else {
    const size_t text_size = text.size() > kKeySize ? text.size() : 0;
    const size_t words = 1 + count + Words(2 * count + text_size);
    if (records_size_ + words > kMostRecordWords) {
      Reset(size_t{mask_} + 1);
      records_size_ = 0;
    }
    records_.Reserve(records_size_ + words + kInlineTokens, records_size_);  // Recall overruns.
    entry.record = static_cast<uint32_t>(records_size_);
    records_size_ += words;
    records_[entry.record] = std::bit_cast<int32_t>(
        RecordHeader{static_cast<uint16_t>(count), static_cast<uint16_t>(dropped)});
    ids = &records_[entry.record + 1];
    spans = reinterpret_cast<uint8_t*>(ids + count);
    std::memcpy(spans + 2 * count, text.data(), text_size);
  }
  for (size_t i = 0; i < count; ++i) {
    ids[i] = tokens[i];
    spans[2 * i] = static_cast<uint8_t>(token_spans[i].start - first);
    spans[2 * i + 1] = static_cast<uint8_t>(token_spans[i].end - first);
  }
  Insert(entry);
}

}  // namespace tokshard
