#include "models/rounds.h"

#include "text/cpu.h"

namespace tokshard {
namespace {

constexpr uint32_t kNever = MergeTable::kNever, kGapId = MergeTable::kNoToken;
constexpr uint32_t kStep = 16;  // The positions that are searched in one step.

// For a step with n positions inside its word: their offsets, and then a value that never wins.
alignas(64) constexpr auto kOffsets = [] {
  std::array<std::array<uint32_t, kStep>, kStep + 1> offsets{};
  for (uint32_t n = 0; n <= kStep; ++n) {
    for (uint32_t i = 0; i < kStep; ++i) offsets[n][i] = i < n ? i : UINT32_MAX;
  }
  return offsets;
}();

// Each gives the least (priority << 8 | offset) of a word. BestOfShort takes one step.
struct PortableLanes {
  static uint32_t BestOfShort(const uint32_t* priorities, size_t size) {
    uint32_t best = UINT32_MAX;
    for (uint32_t i = 0; i < kStep; ++i)
      best = std::min(best, priorities[i] << 8 | kOffsets[size][i]);
    return best;
  }

  static uint32_t Best(const uint32_t* priorities, size_t size) {
    uint32_t best = UINT32_MAX;
    for (uint32_t at = 0; at < size; at += kStep) {
      best = std::min(best, BestOfShort(priorities + at, std::min<size_t>(size - at, kStep)) | at);
    }
    return best;
  }
};

#if TOKSHARD_X86
struct Avx2Lanes {
  TOKSHARD_AVX2 static __m256i Step(const uint32_t* priorities, size_t size) {
    return _mm256_min_epu32(
        _mm256_slli_epi32(Load256(priorities), 8) | Load256(&kOffsets[size][0]),
        _mm256_slli_epi32(Load256(priorities + 8), 8) | Load256(&kOffsets[size][8]));
  }

  TOKSHARD_AVX2 static uint32_t Least(__m256i values) {
    __m128i half =
        _mm_min_epu32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
    half = _mm_min_epu32(half, _mm_shuffle_epi32(half, 0x4E));
    return _mm_cvtsi128_si32(_mm_min_epu32(half, _mm_shuffle_epi32(half, 0xB1)));
  }

  TOKSHARD_AVX2 static uint32_t BestOfShort(const uint32_t* priorities, size_t size) {
    return Least(Step(priorities, size));
  }

  TOKSHARD_AVX2 static uint32_t Best(const uint32_t* priorities, size_t size) {
    __m256i best = _mm256_set1_epi32(-1), base = _mm256_setzero_si256();
    for (; size > kStep; size -= kStep, priorities += kStep) {
      best = _mm256_min_epu32(best, Step(priorities, kStep) | base);
      base = _mm256_add_epi32(base, _mm256_set1_epi32(kStep));
    }
    return Least(_mm256_min_epu32(best, Step(priorities, size) | base));
  }
};

TOKSHARD_AVX2 uint16_t* ListLongCharsAvx2(Text text, uint16_t* list) {
  BitLister lister(list);
  for (size_t i = 0; i < text.size(); i += 32) {
    const __m256i bytes = Load256(&text[i]);
    const uint32_t leads = Bits(bytes & _mm256_add_epi8(bytes, bytes) &
                                _mm256_cmpgt_epi8(_mm256_set1_epi8(WordList::kGap), bytes));
    if (leads == 0) {
      lister.Skip(32);
    } else {
      lister.Add<4>(_bzhi_u32(leads, std::min<size_t>(text.size() - i, 32)));
    }
  }
  return lister.end();
}
#endif

}  // namespace

Rounds::Rounds(const MergeTable::View& table, const std::array<uint32_t, 256>& byte_ids,
               bool vector)
    : table_(table), byte_ids_(byte_ids), vector_(vector) {
  byte_ids_[Byte(WordList::kGap)] = kGapId;
  byte_priorities_.Reserve(1 << 16);
  for (uint32_t both = 0; both < 1 << 16; ++both) {
    byte_priorities_[both] =
        table.Priority(table.Pair(byte_ids_[both & 255], byte_ids_[both >> 8]));
  }
}

std::span<const uint16_t> Rounds::Begin(const WordList& words) {
  const Text text = words.text();
  const size_t room = text.size() + kPadding;
  ids_.Reserve(room);
  sizes_.Reserve(room);
  priorities_.Reserve(room);
  char_starts_.Reserve(room);
  active_.Reserve(words.count() + 1);
  lookups_.Reserve(room);

  uint32_t* const ids = ids_.data();
  uint32_t* const priorities = priorities_.data();
  const uint32_t* const byte_priorities = byte_priorities_.data();
#pragma GCC unroll 4
  for (size_t i = 0; i < text.size(); ++i) {
    uint16_t both;
    std::memcpy(&both, &text[i], 2);
    ids[i] = byte_ids_[both & 255];
    priorities[i] = byte_priorities[both];
  }
  std::memset(sizes_.data(), 1, text.size());

#if TOKSHARD_X86
  if (vector_) return {char_starts_.data(), ListLongCharsAvx2(text, char_starts_.data())};
#endif
  uint16_t* end = char_starts_.data();
  for (size_t i = 0; i < text.size(); ++i) {
    *end = static_cast<uint16_t>(i);
    end += Byte(text[i]) >= 0xC0 && text[i] != WordList::kGap;
  }
  return {char_starts_.data(), end};
}

inline void Rounds::LookUp(const Lookup* end) {
  const MergeTable::View table = table_;
  uint32_t* const priorities = priorities_.data();
  for (const Lookup* lookup = lookups_.data(); lookup < end; ++lookup) {
    priorities[lookup->position] = table.Priority(lookup->pair);
  }
}

void Rounds::JoinChars(std::span<const Join> joins) {
  uint32_t* const ids = ids_.data();
  uint8_t* const sizes = sizes_.data();
  uint32_t* const priorities = priorities_.data();
  Lookup* lookup = lookups_.data();
  size_t last_end = 0;
  for (const Join join : joins) {
    const size_t start = join.start, size = join.size, end = start + size;
    ids[start] = join.id;
    sizes[start] = sizes[end - 1] = static_cast<uint8_t>(size);
    priorities[start + 1] = priorities[start + size / 2] = priorities[end - 1] = kNever;
    // If the last join ends here, its pair with this token's first byte is out of date.
    lookup -= start == last_end;
    const size_t before = start - sizes[start - 1];
    *lookup++ = {MergeTable::View::Pair(ids[before], join.id), before};
    *lookup++ = {MergeTable::View::Pair(join.id, ids[end]), start};
    last_end = end;
  }
  LookUp(lookup);
}

void Rounds::JoinAny(Join join) {
  const size_t start = join.start, end = start + join.size, before = start - sizes_[start - 1];
  ids_[start] = join.id;
  sizes_[start] = sizes_[end - 1] = static_cast<uint8_t>(join.size);
  std::fill_n(&priorities_[start], join.size, kNever);
  priorities_[before] = table_.Priority(table_.Pair(ids_[before], join.id));
  priorities_[start] = table_.Priority(table_.Pair(join.id, ids_[end]));
}

template <typename Lanes>
inline void Rounds::Merge(const WordList& words) {
  // The short words come first. The others are sorted, so that the search's length is predictable.
  Active* const active = active_.data();
  Active *short_end = active, *long_begin = active + words.count();
  for (size_t word = 0; word < words.count(); ++word) {
    const Active entry{static_cast<uint16_t>(words.start(word)),
                       static_cast<uint16_t>(words.size(word)), 0};
    *short_end = long_begin[-1] = entry;
    short_end += entry.size <= kStep;
    long_begin -= entry.size > kStep;
  }
  Active* end = active + words.count();
  std::partition(short_end, end, [](const Active& word) { return word.size <= 2 * kStep; });

  uint32_t* const ids = ids_.data();
  uint8_t* const sizes = sizes_.data();
  uint32_t* const priorities = priorities_.data();
  const uint32_t* const results = table_.results;
  while (end != active) {
    Active* kept = active;
    auto keep_if_merging = [&](Active word, uint32_t best) {
      *kept = {word.start, word.size, best};
      kept += best < kNever << 8;
    };
    const Active* word = active;
    for (; word < short_end; ++word)
      keep_if_merging(*word, Lanes::BestOfShort(priorities + word->start, word->size));
    short_end = kept;
    for (; word < end; ++word)
      keep_if_merging(*word, Lanes::Best(priorities + word->start, word->size));
    end = kept;

    Lookup* lookup = lookups_.data();
    for (word = active; word < end; ++word, lookup += 2) {
      const size_t at = word->start + (word->best & 255), before = at - sizes[at - 1];
      const size_t gone = at + sizes[at], after = gone + sizes[gone];
      const uint32_t id = results ? results[word->best >> 8] : word->best >> 8;
      lookup[0] = {MergeTable::View::Pair(ids[before], id), before};
      lookup[1] = {MergeTable::View::Pair(id, ids[after]), at};
      ids[at] = id;
      sizes[at] = sizes[after - 1] = static_cast<uint8_t>(after - at);
      priorities[gone] = kNever;
    }
    LookUp(lookup);
  }
}

#if TOKSHARD_X86
[[gnu::flatten]] TOKSHARD_AVX2 void Rounds::MergeAvx2(const WordList& words) {
  Merge<Avx2Lanes>(words);
}
#endif

void Rounds::Finish(const WordList& words, WordTokens& out) {
#if TOKSHARD_X86
  vector_ ? MergeAvx2(words) : Merge<PortableLanes>(words);
#else
  Merge<PortableLanes>(words);
#endif
  const uint32_t* const ids = ids_.data();
  const uint8_t* const sizes = sizes_.data();
  const uint8_t* const sources = words.sources();
  int32_t* const out_ids = out.ids.data();
  ShortSpan* const spans = out.spans.data();
  uint16_t* bound = out.bounds.data();
  for (size_t at = 0, end = words.text().size(), count = 0; at < end;) {
    const uint32_t id = ids[at];
    const uint8_t first = sources[at];
    at += sizes[at];
    out_ids[count] = id == kUnspelled ? kNoId : static_cast<int32_t>(id);
    spans[count] = {first, static_cast<uint8_t>(sources[at - 1] + 1)};
    *bound = static_cast<uint16_t>(count);
    bound += id == kGapId;
    count += id != kGapId;
  }
}

}  // namespace tokshard
