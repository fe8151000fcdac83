// Remembers the tokens of short texts, in bounded memory. An entry is one cache line that holds
// both the text and up to four tokens, so that a hit costs one prefetched load.
#pragma once

#include <array>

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

// The three steps of a hit, for any processor. They read kKeySize bytes at `text`.
struct PortableEntries {
  // kMasks + kKeySize - n starts n bytes of ones, and zeros follow.
  static constexpr std::array<uint8_t, 2 * kKeySize> kMasks = [] {
    std::array<uint8_t, 2 * kKeySize> masks{};
    std::fill_n(masks.begin(), kKeySize, 0xFF);
    return masks;
  }();

  static const uint8_t* Mask(uint32_t size) { return &kMasks[kKeySize - std::min(size, kKeySize)]; }

  static Key KeyOf(const char* text, uint32_t size) {
    Key key;
    for (size_t i = 0; i < key.size(); ++i)
      key[i] = ~Load64(text + 8 * i) & Load64(Mask(size) + 8 * i);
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

  static uint32_t Hash(const char* text, uint32_t size) { return Hash(KeyOf(text, size)); }

  static bool Holds(const Entry& entry, const char* text, uint32_t size) {
    const Key key = KeyOf(text, size);
    uint64_t differs = 0;
    for (size_t i = 0; i < key.size(); ++i) differs |= key[i] ^ entry.key[i];
    return differs == 0;
  }

  // Writes all four tokens, however many count.
  static void Write(const Entry& entry, int32_t first, int32_t* ids, Span* spans) {
    std::memcpy(ids, entry.ids, sizeof entry.ids);
    for (uint32_t i = 0; i < kInlineTokens; ++i) {
      spans[i] = {first + entry.spans[2 * i], first + entry.spans[2 * i + 1]};
    }
  }
};

#if TOKSHARD_X86
struct Avx2Entries {
  TOKSHARD_AVX2 static __m256i KeyOf(const char* text, uint32_t size) {
    return _mm256_andnot_si256(Load256(text), Load256(PortableEntries::Mask(size)));
  }

  // Two AES rounds spread each byte over the whole block.
  TOKSHARD_AVX2 static uint32_t Hash(__m256i key) {
    const __m128i low = _mm256_castsi256_si128(key), high = _mm256_extracti128_si256(key, 1);
    return _mm_cvtsi128_si32(
        _mm_aesenc_si128(_mm_aesenc_si128(_mm_aesenc_si128(low, high), low), low));
  }

  TOKSHARD_AVX2 static uint32_t Hash(const Key& key) { return Hash(Load256(key.data())); }
  TOKSHARD_AVX2 static uint32_t Hash(const char* text, uint32_t size) {
    return Hash(KeyOf(text, size));
  }

  TOKSHARD_AVX2 static bool Holds(const Entry& entry, const char* text, uint32_t size) {
    return Bits(_mm256_cmpeq_epi8(KeyOf(text, size), Load256(entry.key.data()))) == UINT32_MAX;
  }

  TOKSHARD_AVX2 static void Write(const Entry& entry, int32_t first, int32_t* ids, Span* spans) {
    std::memcpy(ids, entry.ids, sizeof entry.ids);
    const __m256i relative = _mm256_cvtepu8_epi32(_mm_loadu_si64(entry.spans));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(spans),
                        _mm256_add_epi32(relative, _mm256_set1_epi32(first)));
  }
};
#endif

class ChunkCache {
 public:
  explicit ChunkCache(bool vector);

  // Where the entry with this hash is, as a rule. Both change when the cache grows.
  const Entry* entries() const { return entries_.data(); }
  uint32_t mask() const { return mask_; }

  // If `text` is known, appends its tokens as from character `first`, and returns its length in
  // characters. Otherwise returns 0.
  uint32_t Recall(Text text, uint32_t first, Output& out);

  // Notes that `text`, at character `first`, gave the tokens from `from` on.
  void Remember(Text text, uint32_t chars, uint32_t first, const Output& out, size_t from,
                uint32_t dropped);

 private:
  Key KeyOf(Text text) const;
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

}  // namespace tokshard
