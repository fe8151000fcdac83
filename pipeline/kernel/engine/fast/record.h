// How the cache keeps a text with its tokens, and the steps of a hit on each kind of processor.
#pragma once

#include <array>

#include "text/simd.h"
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

#ifdef TOKSHARD_VECTOR
struct VectorRecords {
#ifdef __x86_64__
  // Two AES rounds spread each byte over the whole block.
  TOKSHARD_VECTOR static uint32_t Hash(const char* text, size_t slack) {
    const __m256i key = __m256i(~Load(text) & Load(PortableRecords::Mask(slack)));
    const __m128i low = _mm256_castsi256_si128(key), high = _mm256_extracti128_si256(key, 1);
    const __m128i both = _mm_aesenc_si128(low, high);
    return _mm_cvtsi128_si32(_mm_aesenc_si128(_mm_aesenc_si128(both, low), low));
  }

  // Adding 1 clears the run of ones at the mask's low end, and sets the bit after it. `size` is
  // below 256.
  TOKSHARD_VECTOR static bool Equal(const char* a, const char* b, size_t size) {
    return _bzhi_u64(uint64_t{Bits(U8s(Load(a) == Load(b)))} + 1, size) == 0;
  }
#else
  // Not every Arm processor has AES.
  static uint32_t Hash(const char* text, size_t slack) {
    return PortableRecords::Hash(text, slack);
  }

  static bool Equal(const char* a, const char* b, size_t size) {
    if (size > kKeySize) return false;
    const uint8_t* const mask = PortableRecords::Mask(kKeySize - size);
    auto differs = [&](size_t at) { return U8s(Load(a + at) != Load(b + at)) & Load(mask + at); };
    return !AnyTopBit(differs(0) | differs(kByteLanes));
  }
#endif

  struct Cursor {
    TOKSHARD_VECTOR explicit Cursor(uint32_t start) : first(U32s{} + start) {}
    TOKSHARD_VECTOR int32_t index() const { return first[0]; }

    TOKSHARD_VECTOR void Pass(const RecordHeader& header) {
      constexpr uint32_t kChars = 0x80808000 | offsetof(RecordHeader, chars);  // Zeros above it.
      first += U32s(LookUp(U8s(U32s{} + Load<uint32_t>(&header)), U8s(U32s{} + kChars)));
    }

    TOKSHARD_VECTOR void WriteSpans(const char* spans, Span* to) const {
      for (size_t at = 0; at < 2 * kTokenStep; at += kU32Lanes) {
        Store(to + at / 2, first + LoadWidened(spans + at));
      }
    }

    U32s first;
  };
};
#endif

}  // namespace tokshard
