// How the cache keeps a text with its tokens, and the steps of a hit on each kind of processor.
#pragma once

#include <array>

#include "text/cpu.h"
#include "text/token_buffer.h"

namespace tokshard {

inline constexpr uint32_t kKeySize = 32;   // Bytes hashed or compared in one step.
inline constexpr uint32_t kTokenStep = 4;  // Tokens copied in one step.

// A record is its text, this header, the ids, and a start and an end byte for each token.
struct RecordHeader {
  // UTF-8 has neither byte, so the mark also tells where the text ends.
  static constexpr uint8_t kPlain = 0xFF;  // At most kKeySize bytes and kTokenStep tokens.
  static constexpr uint8_t kOther = 0xFE;

  uint8_t mark;
  uint8_t count;
  uint8_t dropped;
  uint8_t chars;
};

// The end of a record's text. A byte is a mark if its top seven bits are set.
inline const char* FindMark(const char* p) {
  for (;; p += 8) {
    const uint64_t word = Load64(p);
    const uint64_t marks = ((word & ~kHighBits) + 0x0202020202020202) & word & kHighBits;
    if (marks != 0) return p + std::countr_zero(marks) / 8;
  }
}

// The steps of a hit, for any processor. Each reads or writes its full width, whatever the size.
struct PortableRecords {
  // kKeySize bytes, of which all but the last `slack` are ones.
  static const uint8_t* Mask(size_t slack) {
    alignas(64) static constexpr std::array<uint8_t, 2 * kKeySize> kMasks = [] {
      std::array<uint8_t, 2 * kKeySize> masks{};
      std::fill_n(masks.begin(), kKeySize, 0xFF);
      return masks;
    }();
    return &kMasks[slack];
  }

  static uint64_t Mix(uint64_t a, uint64_t b) {
    const auto product =
        static_cast<__uint128_t>(a ^ 0x9E3779B97F4A7C15) * (b ^ 0xD1B54A32D192ED03);
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }

  // Of kKeySize - `slack` bytes. They are inverted, so that a NUL differs from the padding.
  static uint32_t Hash(const char* text, size_t slack) {
    auto word = [&](int at) { return ~Load64(text + at) & Load64(Mask(slack) + at); };
    return static_cast<uint32_t>(Mix(Mix(word(0), word(8)) ^ word(16), word(24)));
  }

  // Whether the first `size` bytes are equal. Never, if they are more than kKeySize.
  static bool Equal(const char* a, const char* b, size_t size) {
    if (size > kKeySize) return false;
    const uint8_t* const mask = Mask(kKeySize - size);
    uint64_t differs = 0;
    for (uint32_t at = 0; at < kKeySize; at += 8) {
      differs |= (Load64(a + at) ^ Load64(b + at)) & Load64(mask + at);
    }
    return differs == 0;
  }

  // The index of the character at which the next record's text starts.
  struct Cursor {
    explicit Cursor(int32_t start) : first(start) {}
    int32_t index() const { return first; }
    void Pass(const RecordHeader& header) { first += header.chars; }

    void WriteSpans(const char* spans, Span* to) const {
      for (uint32_t i = 0; i < kTokenStep; ++i) {
        to[i] = {first + Byte(spans[2 * i]), first + Byte(spans[2 * i + 1])};
      }
    }

    int32_t first;
  };
};

#if TOKSHARD_X86
struct Avx2Records {
  // Two AES rounds spread each byte over the whole block.
  TOKSHARD_AVX2 static uint32_t Hash(const char* text, size_t slack) {
    const __m256i mask = Load256(PortableRecords::Mask(slack));
    const __m256i key = _mm256_andnot_si256(Load256(text), mask);
    const __m128i low = _mm256_castsi256_si128(key), high = _mm256_extracti128_si256(key, 1);
    const __m128i both = _mm_aesenc_si128(low, high);
    return _mm_cvtsi128_si32(_mm_aesenc_si128(_mm_aesenc_si128(both, low), low));
  }

  // Adding 1 clears the run of ones at the mask's low end, and sets the bit after it. `size` is
  // below 256.
  TOKSHARD_AVX2 static bool Equal(const char* a, const char* b, size_t size) {
    return _bzhi_u64(uint64_t{Bits(_mm256_cmpeq_epi8(Load256(a), Load256(b)))} + 1, size) == 0;
  }

  struct Cursor {
    TOKSHARD_AVX2 explicit Cursor(int32_t start) : first(_mm256_set1_epi32(start)) {}
    TOKSHARD_AVX2 int32_t index() const { return _mm256_extract_epi32(first, 0); }

    TOKSHARD_AVX2 void Pass(const RecordHeader& header) {
      const __m256i headers = _mm256_set1_epi32(std::bit_cast<int32_t>(header));
      first = _mm256_add_epi32(first, _mm256_srli_epi32(headers, 24));  // `chars` is the top byte.
    }

    TOKSHARD_AVX2 void WriteSpans(const char* spans, Span* to) const {
      Store256(to, _mm256_add_epi32(first, _mm256_cvtepu8_epi32(_mm_loadu_si64(spans))));
    }

    __m256i first;
  };
};
#endif

}  // namespace tokshard
