// Vector code is compiled beside the portable code, and chosen when an engine is built.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#if defined(__x86_64__) && defined(__GNUC__)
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

// For each byte, the positions of its set bits, packed one to a byte: 0b1010 gives 0x0301.
inline constexpr std::array<uint64_t, 256> kBitPositions = [] {
  std::array<uint64_t, 256> positions{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 8; bit-- > 0;) {
      if (byte >> bit & 1) positions[byte] = positions[byte] << 8 | bit;
    }
  }
  return positions;
}();

// Writes `base` + the position of each set bit, with no branch. Up to eight more values are
// garbage.
template <int kBytes = 4>
TOKSHARD_AVX2 inline uint32_t* AppendPositions(uint32_t mask, uint32_t base, uint32_t* out) {
  __m256i bases = _mm256_set1_epi32(static_cast<int>(base));
  for (int i = 0; i < kBytes; ++i, mask >>= 8) {
    const __m256i positions = _mm256_cvtepu8_epi32(_mm_loadu_si64(&kBitPositions[mask & 0xFF]));
    Store256(out, _mm256_add_epi32(positions, bases));
    out += std::popcount(mask & 0xFF);
    bases = _mm256_add_epi32(bases, _mm256_set1_epi32(8));
  }
  return out;
}
#endif

}  // namespace tokshard
