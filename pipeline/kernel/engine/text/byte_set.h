// Skips to the next byte of a set. It lets a stage pass over text that does not concern it.
#pragma once

#include <algorithm>
#include <array>

#include "text/cpu.h"
#include "text/utf8.h"

namespace tokshard {

class ByteSet {
 public:
  template <typename Predicate>
  ByteSet(Predicate member, bool vector) : vector_(vector) {
    for (int byte = 0; byte < 256; ++byte) {
      members_[byte] = member(static_cast<uint8_t>(byte));
      rows_[byte >> 7][byte & 15] |= static_cast<uint8_t>(members_[byte] << (byte >> 4 & 7));
    }
  }

  bool Has(char byte) const { return members_[Byte(byte)]; }

  // The first member in [p, end), or end. It may read 32 bytes past `end`.
  const char* Find(const char* p, const char* end) const {
#if TOKSHARD_X86
    if (vector_) return p < end && !Has(*p) ? FindAvx2(p, end) : p;
#endif
    while (p < end && !Has(*p)) ++p;
    return p;
  }

 private:
#if TOKSHARD_X86
  // The low nibble of a byte picks a row of eight bits, and the high nibble picks the bit. A
  // shuffle gives 0 for an index with its top bit set.
  TOKSHARD_AVX2 const char* FindAvx2(const char* p, const char* end) const {
    const __m256i low_rows = Twice(rows_[0].data()), high_rows = Twice(rows_[1].data());
    for (; p < end; p += 32) {
      const __m256i bytes = Load256(p), flipped = bytes ^ _mm256_set1_epi8(-128);
      const __m256i row =
          _mm256_shuffle_epi8(low_rows, bytes) | _mm256_shuffle_epi8(high_rows, flipped);
      const __m256i high = _mm256_srli_epi16(bytes, 4) & _mm256_set1_epi8(7);
      const __m256i bit = _mm256_shuffle_epi8(_mm256_set1_epi64x(0x8040201008040201), high);
      const uint32_t found = Bits(_mm256_cmpeq_epi8(row & bit, bit));
      if (found != 0) return std::min(p + std::countr_zero(found), end);
    }
    return end;
  }
#endif

  std::array<bool, 256> members_{};
  std::array<std::array<uint8_t, 16>, 2> rows_{};
  [[maybe_unused]] bool vector_;
};

}  // namespace tokshard
