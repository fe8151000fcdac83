// The vector steps that have no operator, for 64-bit Arm. Include simd.h rather than this file.
// avx2.h says what each step gives.
#pragma once

#include <arm_neon.h>

#include <array>
#include <cstdint>
#include <cstring>

// Every such processor has NEON, so the compiler needs no attribute.
#define TOKSHARD_VECTOR

namespace tokshard {

inline bool HasVectors() { return true; }

using U8s = uint8x16_t;
using I8s = int8x16_t;
using U16s = uint16x8_t;
using U32s = uint32x4_t;
using FourU32s = uint32x4_t;

// Each lane keeps a bit of its own, and neighbours are added up.
inline uint32_t Bits(U8s lanes) {
  U8s bits = vcltzq_s8(I8s(lanes)) & U8s(vdupq_n_u64(0x8040201008040201));
  bits = vpaddq_u8(bits, bits);
  bits = vpaddq_u8(bits, bits);
  return U16s(vpaddq_u8(bits, bits))[0];
}

inline uint32_t Bits(U32s lanes) {
  return vaddvq_u32(vcltzq_s32(int32x4_t(lanes)) & U32s{1, 2, 4, 8});
}

inline bool AnyTopBit(U8s lanes) {
  return (uint64x2_t(vpmaxq_u8(lanes, lanes))[0] & 0x8080808080808080) != 0;
}

inline U8s LoadTable(const void* p) { return vld1q_u8(static_cast<const uint8_t*>(p)); }

inline U8s LookUp(U8s table, U8s indices) { return vqtbl1q_u8(table, indices & 0x8F); }

class AsciiTable {
 public:
  AsciiTable() = default;
  explicit AsciiTable(const std::array<uint8_t, 128>& values)
      : low_(vld1q_u8_x4(&values[0])), high_(vld1q_u8_x4(&values[64])) {}

  // One instruction looks up 64 entries, and gives 0 for a larger index.
  U8s operator[](U8s bytes) const {
    return vqtbl4q_u8(low_, bytes) | vqtbl4q_u8(high_, bytes ^ 64);
  }

 private:
  uint8x16x4_t low_{}, high_{};
};

template <int kBack>
U8s Earlier(U8s last, U8s block) {
  return vextq_u8(last, block, 16 - kBack);
}

inline U8s Narrow(U16s first, U16s second) { return vqmovn_high_u16(vqmovn_u16(first), second); }

inline U32s LoadWidened(const void* p) {
  uint32_t four;
  std::memcpy(&four, p, sizeof four);
  const U32s indices = {0xFFFFFF00, 0xFFFFFF01, 0xFFFFFF02, 0xFFFFFF03};
  return U32s(vqtbl1q_u8(U8s(vdupq_n_u32(four)), U8s(indices)));
}

inline FourU32s ShuffleBytes(FourU32s lanes, FourU32s indices) {
  return FourU32s(vqtbl1q_u8(U8s(lanes), U8s(indices)));
}

inline uint32_t Least(U32s lanes) { return vminvq_u32(lanes); }

inline FourU32s LeastOfEach(U32s first, U32s second, U32s third, U32s fourth) {
  return vpminq_u32(vpminq_u32(first, second), vpminq_u32(third, fourth));
}

}  // namespace tokshard
