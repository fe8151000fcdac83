#include "text/utf8.h"

#include <array>

#include "text/simd.h"

namespace tokshard {
namespace {

// A state of the validator is a shift count. A byte's row holds six bits for each state, which are
// the next state, so a step is one shift and no load depends on the state.
enum State : uint64_t {
  kError = 0,
  kReady = 6,
  kOneMore = 12,
  kTwoMore = 18,
  kThreeMore = 24,
  kAfterE0 = 30,  // These four narrow the second byte, against overlong forms,
  kAfterED = 36,  // surrogates and values past U+10FFFF.
  kAfterF0 = 42,
  kAfterF4 = 48,
};

constexpr std::array<uint64_t, 256> kRows = [] {
  std::array<uint64_t, 256> rows{};
  auto allow = [&](State from, int first, int last, State to) {
    for (int byte = first; byte <= last; ++byte) rows[byte] |= to << from;
  };
  allow(kReady, 0x00, 0x7F, kReady);
  allow(kReady, 0xC2, 0xDF, kOneMore);
  allow(kReady, 0xE0, 0xE0, kAfterE0);
  allow(kReady, 0xE1, 0xEC, kTwoMore);
  allow(kReady, 0xED, 0xED, kAfterED);
  allow(kReady, 0xEE, 0xEF, kTwoMore);
  allow(kReady, 0xF0, 0xF0, kAfterF0);
  allow(kReady, 0xF1, 0xF3, kThreeMore);
  allow(kReady, 0xF4, 0xF4, kAfterF4);
  allow(kOneMore, 0x80, 0xBF, kReady);
  allow(kTwoMore, 0x80, 0xBF, kOneMore);
  allow(kThreeMore, 0x80, 0xBF, kTwoMore);
  allow(kAfterE0, 0xA0, 0xBF, kOneMore);
  allow(kAfterED, 0x80, 0x9F, kOneMore);
  allow(kAfterF0, 0x90, 0xBF, kTwoMore);
  allow(kAfterF4, 0x80, 0x8F, kTwoMore);
  return rows;
}();

uint64_t Step(uint64_t state, char byte) { return kRows[Byte(byte)] >> (state & 63); }

bool IsValid(Text text) {
  uint64_t state = kReady;
  size_t i = 0;
  for (; i + 32 <= text.size(); i += 32) {
    const char* p = text.data() + i;
    const uint64_t high = (Load64(p) | Load64(p + 8) | Load64(p + 16) | Load64(p + 24)) & kHighBits;
    if (high == 0 && (state & 63) == kReady) continue;
    for (int k = 0; k < 32; ++k) state = Step(state, p[k]);
  }
  for (; i < text.size(); ++i) state = Step(state, text[i]);
  return (state & 63) == kReady;
}

#ifdef TOKSHARD_VECTOR
// The top bit of a lane is set if its byte is at least kLeast, which is over 0x80.
template <uint8_t kLeast>
TOKSHARD_VECTOR U8s AtLeast(U8s bytes) {
  return bytes & (bytes - uint8_t{kLeast - 0x80});
}

// Sets the top bit at each fault. A byte must be a continuation exactly where a lead calls for one,
// and four leads narrow the range of the byte after them.
TOKSHARD_VECTOR U8s Faults(U8s last, U8s block) {
  const U8s lead = Earlier<1>(last, block);
  const U8s called = AtLeast<0xC0>(lead) | AtLeast<0xE0>(Earlier<2>(last, block)) |
                     AtLeast<0xF0>(Earlier<3>(last, block));
  const U8s continues = U8s(I8s(block) < -64);
  const U8s from_a0 = AtLeast<0xA0>(block), from_90 = AtLeast<0x90>(block);
  return (called ^ continues) | AtLeast<0xF5>(block) | U8s((block & 0xFE) == 0xC0) |
         (U8s(lead == 0xE0) & ~from_a0) | (U8s(lead == 0xED) & from_a0) |
         (U8s(lead == 0xF0) & ~from_90) | (U8s(lead == 0xF4) & from_90);
}

[[gnu::flatten]] TOKSHARD_VECTOR bool IsValidByVector(Text text) {
  constexpr size_t kStep = 2 * kByteLanes;
  U8s last{}, faults{};
  size_t i = 0;
  for (; i + kStep <= text.size(); i += kStep) {
    const U8s first = Load(&text[i]), second = Load(&text[i + kByteLanes]);
    if (AnyTopBit(last | first | second)) faults |= Faults(last, first) | Faults(first, second);
    last = second;
  }
  // Zeros after the rest show a character that is cut short.
  char rest[kStep] = {};
  text.copy(rest, sizeof rest, i);
  faults |= Faults(last, Load(rest)) | Faults(Load(rest), Load(rest + kByteLanes));
  return !AnyTopBit(faults);
}
#endif

}  // namespace

size_t ValidPrefix(Text text, [[maybe_unused]] bool vector) {
#ifdef TOKSHARD_VECTOR
  if (vector && IsValidByVector(text)) return text.size();
#endif
  if (IsValid(text)) return text.size();
  size_t valid = 0;
  uint64_t state = kReady;
  for (size_t i = 0; i < text.size() && (state & 63) != kError; ++i) {
    state = Step(state, text[i]);
    if ((state & 63) == kReady) valid = i + 1;
  }
  return valid;
}

}  // namespace tokshard
