// A byte for each ASCII character, looked up 32 at a time.
#pragma once

#include "text/cpu.h"

namespace tokshard {

class AsciiTable {
 public:
  AsciiTable() = default;
  explicit AsciiTable(const std::array<uint8_t, 128>& values) {
    for (size_t c = 0; c < 128; ++c) steps_[c] = values[c] ^ (c < 16 ? 0 : values[c - 16]);
  }

#if TOKSHARD_X86
  // Gives 0 for a byte that is not ASCII. A shuffle looks up 16 entries, and gives 0 once its index
  // is negative. So a byte collects the steps up to its own row, and their XOR is that row.
  TOKSHARD_AVX2 __m256i LookUp(__m256i bytes) const {
    __m256i values = _mm256_setzero_si256();
    for (size_t row = 0; row < 128; row += 16) {
      values ^= _mm256_shuffle_epi8(Twice(&steps_[row]), bytes);
      bytes = _mm256_subs_epi8(bytes, _mm256_set1_epi8(16));
    }
    return values;
  }
#endif

 private:
  std::array<uint8_t, 128> steps_{};  // Each row of 16 values, XORed with the row before.
};

}  // namespace tokshard
