#include "cuts.h"

namespace tokshard {

Cuts::Cuts(CharTable rules, uint8_t guarded, Text followers, bool vector)
    : rules_(std::move(rules)),
      guarded_(guarded),
      followers_(
          [&](uint8_t byte) { return followers.find(static_cast<char>(byte)) != Text::npos; },
          vector),
      vector_(vector) {
  for (int byte = 0; byte < 256; ++byte) {
    allowed_[byte] = followers_.Has(static_cast<char>(byte)) ? 0xFF : ~guarded;
  }
  for (uint32_t c = 0; c < 128; ++c) {
    const uint32_t step = rules_[c] ^ (c < 16 ? 0 : rules_[c - 16]);
    after_steps_[c / 16][c % 16] = static_cast<uint8_t>(step);
    before_steps_[c / 16][c % 16] = static_cast<uint8_t>(step >> 8);
  }
}

inline uint32_t* Cuts::FindPortably(Text text, uint32_t from, uint32_t to, uint32_t* cuts) const {
  const char* p = text.data() + from;
  const char* const stop = text.data() + to;
  while (p < stop && IsContinuation(*p)) ++p;
  if (p == stop) return cuts;
  for (uint32_t last = rules_[CharAt(Previous(p))]; p < stop;) {
    *cuts = static_cast<uint32_t>(p - text.data());
    const uint32_t allowed = p + 1 < End(text) ? allowed_[Byte(p[1])] : uint8_t(~guarded_);
    const uint32_t current = IsAscii(*p) ? rules_.Ascii(*p++) : rules_[Decode(p)];
    cuts += (last & current >> 8 & allowed) != 0;
    last = current;
  }
  return cuts;
}

#if TOKSHARD_X86
namespace {

// For each byte, the places of its set bits, one a byte.
constexpr std::array<uint64_t, 256> kBitPlaces = [] {
  std::array<uint64_t, 256> places{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 8; bit-- > 0;) {
      if (byte >> bit & 1) places[byte] = places[byte] << 8 | bit;
    }
  }
  return places;
}();

// Writes the places of a mask's bits, eight at a time and without a branch.
TOKSHARD_AVX2 inline uint32_t* AppendPlaces(uint32_t mask, uint32_t base, uint32_t* out) {
  __m256i bases = _mm256_set1_epi32(static_cast<int>(base));
  for (int i = 0; i < 4; ++i, mask >>= 8) {
    const __m256i places = _mm256_cvtepu8_epi32(_mm_loadu_si64(&kBitPlaces[mask & 0xFF]));
    Store256(out, _mm256_add_epi32(places, bases));
    out += std::popcount(mask & 0xFF);
    bases = _mm256_add_epi32(bases, _mm256_set1_epi32(8));
  }
  return out;
}

}  // namespace

TOKSHARD_AVX2 uint32_t* Cuts::FindAvx2(Text text, uint32_t from, uint32_t to,
                                       uint32_t* cuts) const {
  // The last byte has no follower, so it is left to the portable loop.
  const uint32_t stop = std::min(to, static_cast<uint32_t>(text.size() - 1));
  while (from < stop) {
    const char* const p = text.data() + from;
    const uint32_t size = std::min(stop - from, 32u);
    __m256i bytes = Load256(p);
    if (_bzhi_u32(Bits(bytes), size) != 0 || !IsAscii(p[-1])) {
      cuts = FindPortably(text, from, from + size, cuts);
      from += size;
      continue;
    }
    // A lookup in 128 entries. A shuffle gives 0 once its index is negative, so a byte collects
    // the steps up to its own row, and their XOR is that row.
    __m256i after = _mm256_setzero_si256(), before = after;
    for (int row = 0; row < 8; ++row) {
      after = _mm256_xor_si256(after, _mm256_shuffle_epi8(Twice(after_steps_[row]), bytes));
      before = _mm256_xor_si256(before, _mm256_shuffle_epi8(Twice(before_steps_[row]), bytes));
      bytes = _mm256_sub_epi8(bytes, _mm256_set1_epi8(16));
    }
    const __m256i carried = _mm256_set1_epi8(static_cast<char>(rules_.Ascii(p[-1])));
    const __m256i last =
        _mm256_alignr_epi8(after, _mm256_permute2x128_si256(carried, after, 0x21), 15);
    const __m256i barred = _mm256_and_si256(followers_.Absent(Load256(p + 1)),
                                            _mm256_set1_epi8(static_cast<char>(guarded_)));
    const __m256i rules = _mm256_andnot_si256(barred, _mm256_and_si256(last, before));
    const uint32_t mask = ~Bits(_mm256_cmpeq_epi8(rules, _mm256_setzero_si256()));
    cuts = AppendPlaces(_bzhi_u32(mask, size), from, cuts);
    from += size;
  }
  return FindPortably(text, from, to, cuts);
}
#endif

uint32_t* Cuts::Find(Text text, uint32_t from, uint32_t to, uint32_t* cuts) const {
  if (rules_.max() == 0) return cuts;
#if TOKSHARD_X86
  if (vector_) return FindAvx2(text, from, to, cuts);
#endif
  return FindPortably(text, from, to, cuts);
}

}  // namespace tokshard
