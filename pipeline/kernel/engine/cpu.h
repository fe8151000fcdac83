// Vector code is compiled beside the portable code, and chosen when an engine is built.
#pragma once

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
#endif

}  // namespace tokshard
