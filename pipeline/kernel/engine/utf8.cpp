#include "utf8.h"

#include <array>

namespace tokshard {
namespace {

// The validator's states, as shift counts: a byte's row holds the next state for each of them, so
// a step is one shift and does not wait for a load.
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

}  // namespace

size_t ValidPrefix(Text text) {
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
