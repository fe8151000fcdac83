// The vector steps that have no operator, for x86-64. Include simd.h rather than this file.
// neon.h has the same names, and the comments here hold for both.
#pragma once

#include <immintrin.h>

#include <array>
#include <cstddef>
#include <cstdint>

#define TOKSHARD_VECTOR __attribute__((target("avx2,bmi,bmi2,popcnt,aes")))

namespace tokshard {

// Whether this processor runs the functions marked TOKSHARD_VECTOR.
inline bool HasVectors() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
         __builtin_cpu_supports("aes");
}

using U8s = uint8_t __attribute__((vector_size(32)));
using I8s = int8_t __attribute__((vector_size(32)));
using U16s = uint16_t __attribute__((vector_size(32)));
using U32s = uint32_t __attribute__((vector_size(32)));
using FourU32s = uint32_t __attribute__((vector_size(16)));

// The top bit of each lane, with the first lane's lowest.
TOKSHARD_VECTOR inline uint32_t Bits(U8s lanes) { return _mm256_movemask_epi8(__m256i(lanes)); }
TOKSHARD_VECTOR inline uint32_t Bits(U32s lanes) { return _mm256_movemask_ps(__m256(lanes)); }
TOKSHARD_VECTOR inline uint32_t Bits(FourU32s lanes) { return _mm_movemask_ps(__m128(lanes)); }

TOKSHARD_VECTOR inline bool AnyTopBit(U8s lanes) { return Bits(lanes) != 0; }

// Sixteen bytes, as a table for LookUp.
TOKSHARD_VECTOR inline U8s LoadTable(const void* p) {
  return U8s(_mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(p))));
}

// The entry for the low four bits of each index, or 0 if the index has its top bit set.
TOKSHARD_VECTOR inline U8s LookUp(U8s table, U8s indices) {
  return U8s(_mm256_shuffle_epi8(__m256i(table), __m256i(indices)));
}

// A byte for each ASCII character.
class AsciiTable {
 public:
  AsciiTable() = default;
  explicit AsciiTable(const std::array<uint8_t, 128>& values) {
    for (size_t c = 0; c < 128; ++c) steps_[c] = values[c] ^ (c < 16 ? 0 : values[c - 16]);
  }

  // Gives 0 for a byte that is not ASCII. LookUp gives 0 once its index is negative. So a byte
  // collects the steps up to its own row, and their XOR is that row.
  TOKSHARD_VECTOR U8s operator[](U8s bytes) const {
    U8s values{};
    for (size_t row = 0; row < 128; row += 16) {
      values ^= LookUp(LoadTable(&steps_[row]), bytes);
      bytes = U8s(_mm256_subs_epi8(__m256i(bytes), _mm256_set1_epi8(16)));
    }
    return values;
  }

 private:
  std::array<uint8_t, 128> steps_{};  // Each row of 16 values, XORed with the row before.
};

// The text that starts kBack bytes before `block`. `last` is the block before it.
template <int kBack>
TOKSHARD_VECTOR U8s Earlier(U8s last, U8s block) {
  const __m256i middle = _mm256_permute2x128_si256(__m256i(last), __m256i(block), 0x21);
  return U8s(_mm256_alignr_epi8(__m256i(block), middle, 16 - kBack));
}

// The lanes of both, in order, with 255 for a larger value. Each must be below 2^15.
TOKSHARD_VECTOR inline U8s Narrow(U16s first, U16s second) {
  return U8s(_mm256_permute4x64_epi64(_mm256_packus_epi16(__m256i(first), __m256i(second)), 0xD8));
}

// A byte for each lane.
TOKSHARD_VECTOR inline U32s LoadWidened(const void* p) {
  return U32s(_mm256_cvtepu8_epi32(_mm_loadu_si64(p)));
}

// Each byte of the result is the byte of `lanes` that `indices` names.
TOKSHARD_VECTOR inline FourU32s ShuffleBytes(FourU32s lanes, FourU32s indices) {
  return FourU32s(_mm_shuffle_epi8(__m128i(lanes), __m128i(indices)));
}

TOKSHARD_VECTOR inline uint32_t Least(U32s lanes) {
  const __m256i all = __m256i(lanes);
  __m128i half = _mm_min_epu32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  half = _mm_min_epu32(half, _mm_shuffle_epi32(half, 0x4E));
  return _mm_cvtsi128_si32(_mm_min_epu32(half, _mm_shuffle_epi32(half, 0xB1)));
}

TOKSHARD_VECTOR inline FourU32s LeastOfEach(U32s first, U32s second, U32s third, U32s fourth) {
  const __m256i a = __m256i(first), b = __m256i(second), c = __m256i(third), d = __m256i(fourth);
  // Each step interleaves two vectors, and halves the lanes that are left of each.
  const __m256i ab = _mm256_min_epu32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
  const __m256i cd = _mm256_min_epu32(_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
  const __m256i all =
      _mm256_min_epu32(_mm256_unpacklo_epi64(ab, cd), _mm256_unpackhi_epi64(ab, cd));
  return FourU32s(_mm_min_epu32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1)));
}

}  // namespace tokshard
