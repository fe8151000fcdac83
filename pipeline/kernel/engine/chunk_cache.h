// Remembers the tokens of short texts, in bounded memory. An entry is one cache line that holds
// both the text and up to four tokens, so that a hit costs one prefetched load.
#pragma once

#include <array>
#include <span>

#include "cpu.h"
#include "output.h"

namespace tokshard {

inline constexpr uint32_t kKeySize = 32;
inline constexpr uint32_t kInlineTokens = 4;

// A text's bytes, inverted and padded with zeros. UTF-8 has no 0xFF, so the length is implied.
using Key = std::array<uint64_t, kKeySize / 8>;

struct alignas(64) Entry {
  Key key;
  int32_t ids[kInlineTokens];
  uint8_t spans[2 * kInlineTokens];  // In characters from the start of the text.
  uint8_t count;                     // 0 if the tokens are in a record instead.
  uint16_t chars;
  uint32_t record;
};

// The steps of a hit, for any processor.
struct PortableEntries {
  // kKeySize bytes, of which the first `size` are ones.
  static const uint8_t* Mask(size_t size) {
    static constexpr std::array<uint8_t, 2 * kKeySize> kMasks = [] {
      std::array<uint8_t, 2 * kKeySize> masks{};
      std::fill_n(masks.begin(), kKeySize, 0xFF);
      return masks;
    }();
    return &kMasks[kKeySize - std::min<size_t>(size, kKeySize)];
  }

  // Reads kKeySize bytes, however short the text.
  static Key KeyOf(Text text) {
    Key key;
    for (size_t i = 0; i < key.size(); ++i) {
      key[i] = ~Load64(text.data() + 8 * i) & Load64(Mask(text.size()) + 8 * i);
    }
    return key;
  }

  static uint64_t Mix(uint64_t a, uint64_t b) {
    const auto product =
        static_cast<__uint128_t>(a ^ 0x9E3779B97F4A7C15) * (b ^ 0xD1B54A32D192ED03);
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }

  static uint32_t Hash(const Key& key) {
    return static_cast<uint32_t>(Mix(Mix(key[0], key[1]) ^ key[2], key[3]));
  }

  static bool Holds(const Entry& entry, const Key& key) {
    uint64_t differs = 0;
    for (size_t i = 0; i < key.size(); ++i) differs |= key[i] ^ entry.key[i];
    return differs == 0;
  }

  // Writes four tokens, however many of them count.
  static void Write(const int32_t* ids, const uint8_t* spans, int32_t first, int32_t* to_ids,
                    Span* to_spans) {
    std::memcpy(to_ids, ids, kInlineTokens * sizeof *ids);
    for (uint32_t i = 0; i < kInlineTokens; ++i) {
      to_spans[i] = {first + spans[2 * i], first + spans[2 * i + 1]};
    }
  }
};

#if TOKSHARD_X86
struct Avx2Entries {
  TOKSHARD_AVX2 static Key KeyOf(Text text) {
    const __m256i mask = Load256(PortableEntries::Mask(text.size()));
    Key key;
    Store256(key.data(), _mm256_andnot_si256(Load256(text.data()), mask));
    return key;
  }

  // Two AES rounds spread each byte over the whole block.
  TOKSHARD_AVX2 static uint32_t Hash(const Key& key) {
    const __m256i whole = Load256(key.data());
    const __m128i low = _mm256_castsi256_si128(whole), high = _mm256_extracti128_si256(whole, 1);
    const __m128i both = _mm_aesenc_si128(low, high);
    return _mm_cvtsi128_si32(_mm_aesenc_si128(_mm_aesenc_si128(both, low), low));
  }

  TOKSHARD_AVX2 static bool Holds(const Entry& entry, const Key& key) {
    return Bits(_mm256_cmpeq_epi8(Load256(key.data()), Load256(entry.key.data()))) == UINT32_MAX;
  }

  TOKSHARD_AVX2 static void Write(const int32_t* ids, const uint8_t* spans, int32_t first,
                                  int32_t* to_ids, Span* to_spans) {
    std::memcpy(to_ids, ids, kInlineTokens * sizeof *ids);
    const __m256i relative = _mm256_cvtepu8_epi32(_mm_loadu_si64(spans));
    Store256(to_spans, _mm256_add_epi32(relative, _mm256_set1_epi32(first)));
  }
};
#endif

class ChunkCache {
 public:
  explicit ChunkCache(bool vector);

  // Where the entry with this hash is, as a rule. Both change when the cache grows.
  const Entry* entries() const { return entries_.data(); }
  uint32_t mask() const { return mask_; }

  void PrefetchRecord(const Entry& entry) const {
    __builtin_prefetch(records_.data() + entry.record);
  }

  // If `text` is known, appends its tokens as from character `first`, and returns its length in
  // characters. Otherwise returns 0.
  template <typename Entries>
  uint32_t Recall(Text text, uint32_t first, Output& out);

  // Notes that `text`, at character `first`, gave these tokens.
  void Remember(Text text, uint32_t chars, uint32_t first, std::span<const int32_t> ids,
                const Span* spans, uint32_t dropped);

 private:
  static constexpr size_t kLongestText = 255;

  // What an entry has no room for: this header, the ids, the spans, and the text if it is too long
  // to be its own key.
  struct RecordHeader {
    uint16_t count;
    uint16_t dropped;
  };

  static Key LongKeyOf(Text text);
  uint32_t Home(const Key& key) const;
  void Insert(const Entry& entry);
  void Reset(size_t size);
  void Grow();

  bool vector_;
  Buffer<Entry> entries_;
  uint32_t mask_ = 0;
  size_t inserted_ = 0;
  Buffer<int32_t> records_;
  size_t records_size_ = 0;
};

template <typename Entries>
inline uint32_t ChunkCache::Recall(Text text, uint32_t first, Output& out) {
  if (text.size() > kLongestText) return 0;
  const bool is_long = text.size() > kKeySize;
  const Key key = is_long ? LongKeyOf(text) : Entries::KeyOf(text);
  const uint32_t home = Entries::Hash(key) & mask_;
  Entry& entry = entries_[home];
  if (!Entries::Holds(entry, key)) {
    if (entry.chars == 0 || !Entries::Holds(entries_[home ^ 1], key)) return 0;
    std::swap(entry, entries_[home ^ 1]);
  }
  const int32_t* ids = entry.ids;
  const uint8_t* spans = entry.spans;
  size_t count = entry.count;
  if (count == 0) {
    const auto header = std::bit_cast<RecordHeader>(records_[entry.record]);
    count = header.count;
    ids = &records_[entry.record + 1];
    spans = reinterpret_cast<const uint8_t*>(ids + count);
    if (is_long && std::memcmp(spans + 2 * count, text.data(), text.size()) != 0) return 0;
    out.dropped += header.dropped;
  }
  out.Reserve(count + kInlineTokens);
  for (size_t i = 0; i < count; i += kInlineTokens) {
    Entries::Write(ids + i, spans + 2 * i, first, &out.ids[out.size + i], out.offset(out.size + i));
  }
  out.size += count;
  return entry.chars;
}

}  // namespace tokshard
