// Vector code is compiled beside the portable code, and chosen when an engine is built.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#if defined(__x86_64__) && defined(__GNUC__) && !defined(TOKSHARD_PORTABLE)
#include <immintrin.h>
#define TOKSHARD_X86 1
#define TOKSHARD_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt,aes")))
#else
#define TOKSHARD_X86 0
#endif

namespace tokshard {

// Whether this processor runs the functions marked TOKSHARD_AVX2.
inline bool HasAvx2() {
#if TOKSHARD_X86
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
         __builtin_cpu_supports("aes");
#else
  return false;
#endif
}

// Asks for the memory `distance` bytes on, which need not exist, to come into the outer caches.
inline void PrefetchLater(const void* p, uintptr_t distance) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(p) + distance), 0,
                     2);
}

#if TOKSHARD_X86
TOKSHARD_AVX2 inline __m128i Load128(const void* p) {
  return _mm_loadu_si128(static_cast<const __m128i*>(p));
}

TOKSHARD_AVX2 inline __m256i Load256(const void* p) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(p));
}

TOKSHARD_AVX2 inline void Store128(void* p, __m128i value) {
  _mm_storeu_si128(static_cast<__m128i*>(p), value);
}

TOKSHARD_AVX2 inline void Store256(void* p, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i*>(p), value);
}

// Sixteen bytes in both halves, as a table for _mm256_shuffle_epi8.
TOKSHARD_AVX2 inline __m256i Twice(const void* p) {
  return _mm256_broadcastsi128_si256(Load128(p));
}

// The top bit of each byte.
TOKSHARD_AVX2 inline uint32_t Bits(__m256i bytes) {
  return static_cast<uint32_t>(_mm256_movemask_epi8(bytes));
}

// For each byte, the positions of its set bits: 0b1010 gives 1, 3.
alignas(64) inline constexpr auto kBitPositions = [] {
  std::array<std::array<uint16_t, 8>, 256> positions{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0, count = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) positions[byte][count++] = static_cast<uint16_t>(bit);
    }
  }
  return positions;
}();

// Lists the positions of the set bits of a series of masks, with no branch.
class BitLister {
 public:
  TOKSHARD_AVX2 explicit BitLister(uint16_t* list) : end_(list), base_(_mm_setzero_si128()) {}

  // Takes the next kBytes of bits. It writes up to eight values of garbage after end().
  template <int kBytes>
  TOKSHARD_AVX2 void Add(uint32_t mask) {
#pragma GCC unroll 4
    for (int i = 0; i < kBytes; ++i) {
      const size_t byte = mask >> 8 * i & 0xFF;
      Store128(end_, _mm_add_epi16(Load128(&kBitPositions[byte]), base_));
      end_ += std::popcount(byte);
      base_ = _mm_add_epi16(base_, _mm_set1_epi16(8));
    }
  }

  TOKSHARD_AVX2 void Skip(int16_t bits) { base_ = _mm_add_epi16(base_, _mm_set1_epi16(bits)); }
  uint16_t* end() const { return end_; }

 private:
  uint16_t* end_;
  __m128i base_;
};
#endif

}  // namespace tokshard
