// Skips to the next byte of a set. It lets a stage pass over text that does not concern it.
#pragma once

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

  // The first member in [p, end), or end.
  const char* Find(const char* p, const char* end) const {
#if TOKSHARD_X86
    if (vector_ && end - p >= 32 && !Has(*p)) p = SkipBlocks(p, end);
#endif
    while (p < end && !Has(*p)) ++p;
    return p;
  }

#if TOKSHARD_X86
  // 0xFF for each byte that is not a member. The low nibble picks a row of eight bits and the
  // high nibble picks the bit; a shuffle gives 0 for an index with its top bit set.
  TOKSHARD_AVX2 __m256i Absent(__m256i bytes) const {
    const __m256i flipped = _mm256_xor_si256(bytes, _mm256_set1_epi8(-128));
    const __m256i row = _mm256_or_si256(_mm256_shuffle_epi8(Twice(rows_[0].data()), bytes),
                                        _mm256_shuffle_epi8(Twice(rows_[1].data()), flipped));
    const __m256i high = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), _mm256_set1_epi8(7));
    const __m256i bit = _mm256_shuffle_epi8(_mm256_set1_epi64x(0x8040201008040201), high);
    return _mm256_cmpeq_epi8(_mm256_and_si256(row, bit), _mm256_setzero_si256());
  }
#endif

 private:
#if TOKSHARD_X86
  TOKSHARD_AVX2 const char* SkipBlocks(const char* p, const char* end) const {
    for (; end - p >= 32; p += 32) {
      const uint32_t found = ~Bits(Absent(Load256(p)));
      if (found != 0) return p + std::countr_zero(found);
    }
    return p;
  }
#endif

  std::array<bool, 256> members_{};
  std::array<std::array<uint8_t, 16>, 2> rows_{};
  [[maybe_unused]] bool vector_;
};

}  // namespace tokshard
