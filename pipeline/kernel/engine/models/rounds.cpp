#include "models/rounds.h"

#include "text/simd.h"

namespace tokshard {
namespace {

using Word = Rounds::Word;

constexpr uint32_t kNever = MergeTable::kNever << 8, kGapId = MergeTable::kNoToken;
constexpr uint32_t kStep = 16;  // The positions that are searched in one step.

// For a step with n positions inside its word: their offsets, and then a value that never wins.
alignas(64) constexpr auto kOffsets = [] {
  std::array<std::array<uint32_t, kStep>, kStep + 1> offsets{};
  for (uint32_t n = 0; n <= kStep; ++n) {
    for (uint32_t i = 0; i < kStep; ++i) offsets[n][i] = i < n ? i : UINT32_MAX;
  }
  return offsets;
}();

// Best gives a word's least (priority << 8 | offset). KeepOfFourShort takes four words of one step
// each, writes those that have a merge left with their Best, and returns their number.
struct PortableLanes {
  static uint32_t BestOfShort(const uint32_t* priorities, size_t size) {
    uint32_t best = UINT32_MAX;
    for (uint32_t i = 0; i < kStep; ++i) best = std::min(best, priorities[i] | kOffsets[size][i]);
    return best;
  }

  static uint32_t Best(const uint32_t* priorities, size_t size) {
    uint32_t best = UINT32_MAX;
    for (uint32_t at = 0; at < size; at += kStep) {
      best = std::min(best, BestOfShort(priorities + at, std::min<size_t>(size - at, kStep)) | at);
    }
    return best;
  }

  static size_t KeepOfFourShort(const uint32_t* priorities, const Word* four, Word* words,
                                uint32_t* bests) {
    size_t kept = 0;
    for (const Word word : std::span(four, 4)) {
      words[kept] = word;
      bests[kept] = BestOfShort(priorities + word.start, word.size);
      kept += bests[kept] < kNever;
    }
    return kept;
  }
};

#ifdef TOKSHARD_VECTOR
// For each set of four lanes, the shuffle that moves them to the front.
alignas(64) constexpr auto kKeepLanes = [] {
  std::array<std::array<uint32_t, 4>, 16> shuffles{};
  for (uint32_t set = 0; set < 16; ++set) {
    for (uint32_t lane = 0, kept = 0; lane < 4; ++lane) {
      if (set >> lane & 1) shuffles[set][kept++] = 0x03020100 + 0x04040404 * lane;
    }
  }
  return shuffles;
}();

struct VectorLanes {
  TOKSHARD_VECTOR static U32s Step(const uint32_t* priorities, size_t size) {
    U32s best = ~U32s{};
    for (size_t at = 0; at < kStep; at += kU32Lanes) {
      best = Min(best, Load<U32s>(priorities + at) | Load<U32s>(&kOffsets[size][at]));
    }
    return best;
  }

  TOKSHARD_VECTOR static size_t KeepOfFourShort(const uint32_t* priorities, const Word* four,
                                                Word* words, uint32_t* bests) {
    U32s each[4];
    for (int i = 0; i < 4; ++i) each[i] = Step(priorities + four[i].start, four[i].size);
    const FourU32s best = LeastOfEach(each[0], each[1], each[2], each[3]);
    const uint32_t merging = Bits(FourU32s(best < kNever));
    const FourU32s keep = Load<FourU32s>(&kKeepLanes[merging]);
    Store(words, ShuffleBytes(Load<FourU32s>(four), keep));
    Store(bests, ShuffleBytes(best, keep));
    return std::popcount(merging);
  }

  TOKSHARD_VECTOR static uint32_t Best(const uint32_t* priorities, size_t size) {
    U32s best = ~U32s{}, base{};
    for (; size > kStep; size -= kStep, priorities += kStep, base += kStep) {
      best = Min(best, Step(priorities, kStep) | base);
    }
    return Least(Min(best, Step(priorities, size) | base));
  }
};

TOKSHARD_VECTOR uint16_t* ListLongCharsByVector(Text text, uint16_t* list) {
  BitLister lister(list);
  for (size_t i = 0; i < text.size(); i += kByteLanes) {
    const U8s bytes = Load(&text[i]);
    lister.AddSparse(Bits(bytes & (bytes + bytes) & ~U8s(bytes == uint8_t(WordList::kGap))));
  }
  uint16_t* end = lister.end();
  while (end > list && end[-1] >= text.size()) --end;
  return end;
}
#endif

}  // namespace

Rounds::Rounds(const MergeTable::View& table, const std::array<uint32_t, 256>& byte_ids,
               bool vector)
    : table_(table), byte_ids_(byte_ids), vector_(vector) {
  byte_ids_[Byte(WordList::kGap)] = kGapId;
  byte_priorities_.Reserve(1 << 16);
  for (uint32_t both = 0; both < 1 << 16; ++both) {
    byte_priorities_[both] = table.Priority(table.Pair(byte_ids_[both & 255], byte_ids_[both >> 8]))
                             << 8;
  }
}

std::span<const uint16_t> Rounds::Begin(const WordList& words) {
  const Text text = words.text();
  const size_t room = text.size() + kPadding;
  ids_.Reserve(room);
  sizes_.Reserve(room);
  priorities_.Reserve(room);
  char_starts_.Reserve(room);
  words_.Reserve(words.count() + 1);
  bests_.Reserve(words.count() + 1);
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

#ifdef TOKSHARD_VECTOR
  if (vector_) return {char_starts_.data(), ListLongCharsByVector(text, char_starts_.data())};
#endif
  uint16_t* end = char_starts_.data();
  for (size_t i = 0; i < text.size(); ++i) {
    *end = static_cast<uint16_t>(i);
    end += Byte(text[i]) >= 0xC0 && text[i] != WordList::kGap;
  }
  return {char_starts_.data(), end};
}

// The table is seldom in the processor's cache, so every slot is asked for before any is read.
inline void Rounds::LookUp(Lookup* end) {
  const MergeTable::View table = table_;
  const std::span<Lookup> lookups(lookups_.data(), end);
#pragma GCC unroll 2
  for (Lookup& lookup : lookups) {
    const size_t slot = table.Slot(lookup.pair);
    __builtin_prefetch(table.slots + slot);
    lookup.slot = static_cast<uint32_t>(slot);
  }
  uint32_t* const priorities = priorities_.data();
#pragma GCC unroll 2
  for (const Lookup& lookup : lookups) {
    priorities[lookup.position] = table.PriorityIn(table.slots[lookup.slot], lookup.pair) << 8;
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
    lookup++->Set(ids[before], join.id, before);
    lookup++->Set(join.id, ids[end], start);
    last_end = end;
  }
  LookUp(lookup);
}

void Rounds::JoinAny(Join join) {
  const size_t start = join.start, end = start + join.size, before = start - sizes_[start - 1];
  ids_[start] = join.id;
  sizes_[start] = sizes_[end - 1] = static_cast<uint8_t>(join.size);
  std::fill_n(&priorities_[start], join.size, kNever);
  priorities_[before] = table_.Priority(table_.Pair(ids_[before], join.id)) << 8;
  priorities_[start] = table_.Priority(table_.Pair(join.id, ids_[end])) << 8;
}

// Makes the best merge of each of the first `count` words, and lists the new pairs. A third of them
// would be with a gap, and these are left out. Returns the end of the list.
template <bool kPriorityIsId>
inline Rounds::Lookup* Rounds::MakeMerges(size_t count) {
  uint32_t* const ids = ids_.data();
  uint8_t* const sizes = sizes_.data();
  uint32_t* const priorities = priorities_.data();
  const uint32_t* const results = table_.results;
  const Word* const words = words_.data();
  const uint32_t* const bests = bests_.data();
  Lookup* lookup = lookups_.data();
  for (size_t i = 0; i < count; ++i) {
    const size_t at = size_t{words[i].start} + (bests[i] & 255), before = at - sizes[at - 1];
    const size_t gone = at + sizes[at], after = gone + sizes[gone];
    const uint32_t id = kPriorityIsId ? bests[i] >> 8 : results[bests[i] >> 8];
    const uint32_t left = ids[before], right = ids[after];
    lookup->Set(left, id, before);
    lookup += left != kGapId;
    lookup->Set(id, right, at);
    lookup += right != kGapId;
    ids[at] = id;
    sizes[at] = sizes[after - 1] = static_cast<uint8_t>(after - at);
    priorities[at] = priorities[gone] = kNever;
  }
  return lookup;
}

template <typename Lanes>
inline void Rounds::Merge(const WordList& list) {
  // The words are sorted by the steps that a search takes, which makes that number predictable.
  Word* const words = words_.data();
  size_t count = list.count(), short_count = 0;
  for (size_t i = 0, long_start = count; i < count; ++i) {
    const bool is_short = list.size(i) <= kStep;
    long_start -= !is_short;
    words[is_short ? short_count : long_start] = {static_cast<uint16_t>(list.start(i)),
                                                  static_cast<uint16_t>(list.size(i))};
    short_count += is_short;
  }
  std::partition(words + short_count, words + count,
                 [](Word word) { return word.size <= 2 * kStep; });

  const uint32_t* const priorities = priorities_.data();
  uint32_t* const bests = bests_.data();
  while (count > 0) {
    size_t i = 0, kept = 0;
    for (; i + 4 <= short_count; i += 4)
      kept += Lanes::KeepOfFourShort(priorities, words + i, words + kept, bests + kept);
    auto keep_until = [&](size_t end) {
      for (; i < end; ++i) {
        const Word word = words[kept] = words[i];
        bests[kept] = Lanes::Best(priorities + word.start, word.size);
        kept += bests[kept] < kNever;
      }
      return kept;
    };
    short_count = keep_until(short_count);
    count = keep_until(count);
    LookUp(table_.results ? MakeMerges<false>(count) : MakeMerges<true>(count));
  }
}

#ifdef TOKSHARD_VECTOR
[[gnu::flatten]] TOKSHARD_VECTOR void Rounds::MergeByVector(const WordList& words) {
  Merge<VectorLanes>(words);
}
#endif

void Rounds::Finish(const WordList& words, WordTokens& out) {
#ifdef TOKSHARD_VECTOR
  vector_ ? MergeByVector(words) : Merge<PortableLanes>(words);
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
