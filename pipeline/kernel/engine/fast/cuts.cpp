#include "fast/cuts.h"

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
  if (!vector) return;
  TabulateAscii();
  TabulatePairs();
  after_.Reserve(kTileSize + 64);
  before_.Reserve(kTileSize + 64);
}

// Class 0 never cuts, so a byte can be left in it if the classes run out.
void Cuts::TabulateAscii() {
  std::vector<uint32_t> values = {0};
  std::array<uint8_t, 128> classes{};
  for (uint32_t c = 0; c < 128; ++c) {
    const auto index = std::find(values.begin(), values.end(), rules_[c]) - values.begin();
    if (index < 16) {
      if (index == std::ssize(values)) values.push_back(rules_[c]);
      classes[c] = static_cast<uint8_t>(index);
      after_by_class_[index] = static_cast<uint8_t>(rules_[c]);
      before_by_class_[index] = static_cast<uint8_t>(rules_[c] >> 8);
    }
    class_steps_[c / 16][c % 16] = classes[c] ^ (c < 16 ? 0 : classes[c - 16]);
  }
}

void Cuts::TabulatePairs() {
  constexpr uint32_t kTwoByteLeads = 32, kLeads = 48;
  rows_.resize(kLeads * 64);
  for (uint32_t pair = 0; pair < rows_.size(); ++pair) {
    std::array<uint16_t, 64> row;
    for (uint32_t i = 0; i < 64; ++i) {
      const uint32_t c = pair < kTwoByteLeads * 64 ? pair : (pair - kTwoByteLeads * 64) * 64 + i;
      row[i] = static_cast<uint16_t>(rules_[c]);
    }
    if (pair == 0 || !std::equal(row.begin(), row.end(), values_.end() - 64)) {
      values_.insert(values_.end(), row.begin(), row.end());
    }
    rows_[pair] = static_cast<uint16_t>(values_.size() / 64 - 1);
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
// Three passes: look up the ASCII bytes, look up the other characters, and compare neighbours.
TOKSHARD_AVX2 uint32_t* Cuts::FindAvx2(Text text, uint32_t from, uint32_t to, uint32_t* cuts) {
  // The last byte has no follower, so it is left to the portable loop.
  const uint32_t stop = std::min(to, static_cast<uint32_t>(text.size() - 1));
  if (from >= stop) return FindPortably(text, from, to, cuts);
  const char* const p = text.data() + from;
  const uint32_t size = stop - from;
  uint8_t* const after = after_.data() + 8;
  uint8_t* const before = before_.data();

  __m256i steps[8];
  for (int row = 0; row < 8; ++row) steps[row] = Twice(class_steps_[row]);
  const __m256i afters = Twice(after_by_class_), befores = Twice(before_by_class_);
  uint32_t* leads_end = cuts;  // Borrows the room for the cuts, to list non-ASCII characters.
  for (uint32_t i = 0; i < size; i += 32) {
    PrefetchLater(p + i, kTileSize);
    __m256i bytes = Load256(p + i);
    if (const uint32_t high = Bits(bytes)) {
      const uint32_t leads = high & Bits(_mm256_add_epi8(bytes, bytes));
      leads_end = AppendPositions(_bzhi_u32(leads, std::min(size - i, 32u)), i, leads_end);
    }
    // A lookup in 128 entries. A shuffle gives 0 once its index is negative, so a byte collects
    // the steps up to its own row, and their XOR is that row.
    __m256i classes = _mm256_setzero_si256();
    for (const __m256i& step : steps) {
      classes = _mm256_xor_si256(classes, _mm256_shuffle_epi8(step, bytes));
      bytes = _mm256_subs_epi8(bytes, _mm256_set1_epi8(16));
    }
    Store256(after + i, _mm256_shuffle_epi8(afters, classes));
    Store256(before + i, _mm256_shuffle_epi8(befores, classes));
  }

  const char* const previous = Previous(p);
  after[previous + CharSize(*previous) - p - 1] = static_cast<uint8_t>(rules_[CharAt(previous)]);
  const uint16_t* const rows = rows_.data();
  const uint16_t* const values = values_.data();
  for (const uint32_t i : std::span(cuts, leads_end)) {
    const uint32_t lead = Byte(p[i]);
    uint32_t value, last = i + 1 + (lead >= 0xE0);
    if (lead < 0xF0) [[likely]] {
      value = values[rows[(lead & 63) << 6 | (p[i + 1] & 63)] * 64 + (p[i + 2] & 63)];
    } else {
      value = rules_[CharAt(p + i)];
      ++last;
    }
    before[i] = static_cast<uint8_t>(value >> 8);
    after[last] = static_cast<uint8_t>(value);
  }

  const ByteSet followers = followers_;  // A copy, which no store of a cut can change.
  const __m256i guarded = _mm256_set1_epi8(static_cast<char>(guarded_));
  for (uint32_t i = 0; i < size; i += 32) {
    const __m256i barred = _mm256_and_si256(followers.Absent(Load256(p + i + 1)), guarded);
    const __m256i both = _mm256_and_si256(Load256(after + i - 1), Load256(before + i));
    const __m256i none =
        _mm256_cmpeq_epi8(_mm256_andnot_si256(barred, both), _mm256_setzero_si256());
    cuts = AppendPositions(_bzhi_u32(~Bits(none), std::min(size - i, 32u)), from + i, cuts);
  }
  return FindPortably(text, stop, to, cuts);
}
#endif

uint32_t* Cuts::Find(Text text, uint32_t from, uint32_t to, uint32_t* cuts) {
  if (rules_.max() == 0) return cuts;
#if TOKSHARD_X86
  if (vector_) return FindAvx2(text, from, to, cuts);
#endif
  return FindPortably(text, from, to, cuts);
}

}  // namespace tokshard
