#include "text/utf8.h"

#include <array>

#include "text/cpu.h"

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

#if TOKSHARD_X86
// `block` moved `kBack` bytes back in the text. `last` is the block before it.
template <int kBack>
TOKSHARD_AVX2 __m256i Earlier(__m256i last, __m256i block) {
  return _mm256_alignr_epi8(block, _mm256_permute2x128_si256(last, block, 0x21), 16 - kBack);
}

// For unsigned bytes. The comparison is signed, so both sides have their top bit flipped.
TOKSHARD_AVX2 __m256i AtLeast(__m256i bytes, int least) {
  return _mm256_cmpgt_epi8(_mm256_xor_si256(bytes, _mm256_set1_epi8(-128)),
                           _mm256_set1_epi8(static_cast<char>(least - 1 - 128)));
}

TOKSHARD_AVX2 __m256i Is(__m256i bytes, int value) {
  return _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(static_cast<char>(value)));
}

// A byte must be a continuation exactly where a lead calls for one, and four leads narrow the
// range of the byte after them.
TOKSHARD_AVX2 __m256i Faults(__m256i last, __m256i block) {
  const __m256i lead = Earlier<1>(last, block);
  const __m256i called = AtLeast(lead, 0xC0) | AtLeast(Earlier<2>(last, block), 0xE0) |
                         AtLeast(Earlier<3>(last, block), 0xF0);
  const __m256i continues = _mm256_cmpgt_epi8(_mm256_set1_epi8(-64), block);
  const __m256i from_a0 = AtLeast(block, 0xA0), from_90 = AtLeast(block, 0x90);
  return (called ^ continues) | AtLeast(block, 0xF5) | Is(block & _mm256_set1_epi8(-2), 0xC0) |
         (Is(lead, 0xE0) & ~from_a0) | (Is(lead, 0xED) & from_a0) | (Is(lead, 0xF0) & ~from_90) |
         (Is(lead, 0xF4) & from_90);
}

[[gnu::flatten]] TOKSHARD_AVX2 bool IsValidAvx2(Text text) {
  __m256i last = _mm256_setzero_si256(), faults = last;
  size_t i = 0;
  for (; i + 64 <= text.size(); i += 64) {
    const __m256i first = Load256(&text[i]), second = Load256(&text[i + 32]);
    if (Bits(last | first | second) != 0) faults |= Faults(last, first) | Faults(first, second);
    last = second;
  }
  // Zeros after the rest show a character that is cut short.
  char rest[64] = {};
  text.copy(rest, sizeof rest, i);
  faults |= Faults(last, Load256(rest)) | Faults(Load256(rest), Load256(rest + 32));
  return Bits(faults) == 0;
}
#endif

}  // namespace

size_t ValidPrefix(Text text, [[maybe_unused]] bool vector) {
#if TOKSHARD_X86
  if (vector && IsValidAvx2(text)) return text.size();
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
