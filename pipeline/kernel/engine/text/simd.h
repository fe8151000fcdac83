// Vector code is written once, for AVX2 and for NEON, in the vector extensions of GCC and clang.
// Operators work lane by lane, and a comparison gives all ones or all zeros in each lane. The few
// steps that have no operator are in avx2.h and neon.h.
//
// Portable code stands beside the vector code, and an engine chooses when it is built. Every
// function that touches a vector is marked TOKSHARD_VECTOR.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__) && !defined(TOKSHARD_PORTABLE)
#include "text/avx2.h"
#elif defined(__aarch64__) && !defined(TOKSHARD_PORTABLE)
#include "text/neon.h"
#endif

namespace tokshard {

// Asks for the memory `distance` bytes on, which need not exist, to come into the outer caches.
inline void PrefetchLater(const void* p, uintptr_t distance) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(p) + distance), 0,
                     2);
}

#ifndef TOKSHARD_VECTOR
inline bool HasVectors() { return false; }

struct AsciiTable {  // Only vector code reads it.
  AsciiTable() = default;
  explicit AsciiTable(const std::array<uint8_t, 128>&) {}
};
#else
inline constexpr size_t kByteLanes = sizeof(U8s), kU32Lanes = sizeof(U32s) / sizeof(uint32_t);

// Neither needs an aligned address.
template <typename Vector = U8s>
TOKSHARD_VECTOR inline Vector Load(const void* p) {
  Vector vector;
  std::memcpy(&vector, p, sizeof vector);
  return vector;
}

template <typename Vector>
TOKSHARD_VECTOR inline void Store(void* p, Vector vector) {
  std::memcpy(p, &vector, sizeof vector);
}

template <typename Vector>
TOKSHARD_VECTOR inline Vector Min(Vector a, Vector b) {
  return a < b ? a : b;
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
  TOKSHARD_VECTOR explicit BitLister(uint16_t* list) : end_(list), base_{} {}

  // Takes the next kBits bits. It writes up to eight values of garbage after end().
  template <size_t kBits = kByteLanes>
  TOKSHARD_VECTOR void Add(uint32_t mask) {
#pragma GCC unroll 4
    for (size_t shift = 0; shift < kBits; shift += 8) {
      const size_t byte = mask >> shift & 0xFF;
      Store(end_, Load<Positions>(&kBitPositions[byte]) + base_);
      end_ += std::popcount(byte);
      base_ += 8;
    }
  }

  // The same as Add, and quicker if most masks are 0.
  TOKSHARD_VECTOR void AddSparse(uint32_t mask) {
    if (mask != 0) return Add(mask);
    base_ += uint16_t{kByteLanes};
  }

  uint16_t* end() const { return end_; }

 private:
  using Positions = uint16_t __attribute__((vector_size(16)));

  uint16_t* end_;
  Positions base_;
};
#endif

}  // namespace tokshard
