// Skips to the next byte of a set. It lets an operation pass over text that does not concern it.
#pragma once

#include <algorithm>
#include <array>

#include "text/simd.h"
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
#ifdef TOKSHARD_VECTOR
    if (vector_) return p < end && !Has(*p) ? FindByVector(p, end) : p;
#endif
    while (p < end && !Has(*p)) ++p;
    return p;
  }

 private:
#ifdef TOKSHARD_VECTOR
  // The low nibble of a byte picks a row of eight bits, and the high nibble picks the bit.
  TOKSHARD_VECTOR const char* FindByVector(const char* p, const char* end) const {
    static constexpr uint8_t kBits[16] = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    const U8s low_rows = LoadTable(&rows_[0]), high_rows = LoadTable(&rows_[1]);
    for (; p < end; p += kByteLanes) {
      const U8s bytes = Load(p), row = LookUp(low_rows, bytes) | LookUp(high_rows, bytes ^ 0x80);
      const U8s bit = LookUp(LoadTable(kBits), U8s(U16s(bytes) >> 4) & 15);
      const U8s found = U8s((row & bit) == bit);
      if (AnyTopBit(found)) return std::min(p + std::countr_zero(Bits(found)), end);
    }
    return end;
  }
#endif

  std::array<bool, 256> members_{};
  std::array<std::array<uint8_t, 16>, 2> rows_{};
  [[maybe_unused]] bool vector_;
};

}  // namespace tokshard
