#include "models/merges.h"

#include <queue>
#include <utility>

#include "text/cpu.h"

namespace tokshard {
namespace {

constexpr uint32_t kNoMerge = MergeTable::kNever << 8;

struct PortableLanes {
  static uint32_t Min(const uint32_t* values, size_t count) {
    int32_t least = INT32_MAX;  // Signed, which more processors have a vector instruction for.
    for (size_t i = 0; i < count; ++i) least = std::min(least, static_cast<int32_t>(values[i]));
    return static_cast<uint32_t>(least);
  }
};

#if TOKSHARD_X86
struct Avx2Lanes {
  // `count` is a multiple of 16.
  TOKSHARD_AVX2 static uint32_t Min(const uint32_t* values, size_t count) {
    __m256i least = _mm256_min_epu32(Load256(values), Load256(values + 8));
    for (size_t i = 16; i < count; i += 16) {
      least =
          _mm256_min_epu32(least, _mm256_min_epu32(Load256(values + i), Load256(values + i + 8)));
    }
    __m128i half = _mm_min_epu32(_mm256_castsi256_si128(least), _mm256_extracti128_si256(least, 1));
    half = _mm_min_epu32(half, _mm_shuffle_epi32(half, 0x4E));
    return _mm_cvtsi128_si32(_mm_min_epu32(half, _mm_shuffle_epi32(half, 0xB1)));
  }
};
#endif

}  // namespace

inline Merges::Lookup Merges::Ask(const MergeTable::View& table, int32_t left, int32_t right,
                                  uint32_t first, uint32_t index) {
  const uint64_t pair = table.Pair(left, right);
  const uint64_t* const slot = table.Slot(pair);
  __builtin_prefetch(slot);
  return {slot, pair, first + index, index};
}

void Merges::Add(const TokenBuffer& out, size_t from) {
  const auto count = static_cast<uint32_t>(out.size - from);
  if (count < 2) return;
  const size_t width_index = std::bit_width(count / kNarrowest);
  if (width_index >= kWidths || shared_ids_) return words_.push_back({from, count, kLong});

  const uint32_t width = kNarrowest << width_index;
  cells_.Reserve(cell_count_ + width, cell_count_);
  order_.Reserve(cell_count_ + width, cell_count_);
  lookups_.Reserve(lookup_count_ + 2 * words_.size() + width, lookup_count_);
  const uint32_t first = std::exchange(cell_count_, cell_count_ + width);
  words_.emplace_back() = {from, count, first};
  unfinished_[width_index].push_back(first);

  for (uint32_t i = 0; i < width; i += kNarrowest) {
    std::fill_n(&order_[first + i], kNarrowest, kNoMerge);
  }
  const MergeTable::View table = table_.view();
  const int32_t* const ids = &out.ids[from];
  Cell* const cells = &cells_[first];
  Lookup* const lookups = &lookups_[std::exchange(lookup_count_, lookup_count_ + count - 1)];
  cells[0] = {ids[0], 1, static_cast<uint16_t>(count)};
  for (uint32_t i = 1; i < count; ++i) {
    cells[i] = {ids[i], static_cast<uint16_t>(i + 1), static_cast<uint16_t>(i - 1)};
    lookups[i - 1] = Ask(table, ids[i - 1], ids[i], first, i - 1);
  }
  cells[count].id = MergeTable::kNoToken;
}

template <typename Lanes>
inline void Merges::MergeShort() {
  const MergeTable::View table = table_.view();
  Cell* const all_cells = cells_.data();
  uint32_t* const order = order_.data();
  for (Lookup* asked = lookups_.data() + lookup_count_; asked != lookups_.data();) {
    for (const Lookup& lookup : std::span(lookups_.data(), asked)) {
      order[lookup.cell] = table.PriorityIn(lookup.slot, lookup.pair) << 8 | lookup.index;
    }
    asked = lookups_.data();
    for (size_t width_index = 0; width_index < kWidths; ++width_index) {
      std::vector<uint32_t>& words = unfinished_[width_index];
      auto kept = words.begin();
      for (const uint32_t first : words) {
        const uint32_t best = Lanes::Min(order + first, kNarrowest << width_index);
        if (best >= kNoMerge) continue;
        Cell* const cells = all_cells + first;
        const uint32_t at = best & 0xFF, before = cells[at].previous;
        const uint32_t gone = cells[at].next, after = cells[gone].next;
        const int32_t id = table.Result(best >> 8);
        *asked++ = Ask(table, cells[before].id, id, first, before);
        *asked++ = Ask(table, id, cells[after].id, first, at);
        cells[at].id = id;
        cells[at].next = static_cast<uint16_t>(after);
        cells[after].previous = static_cast<uint16_t>(at);
        order[first + gone] = kNoMerge;
        *kept++ = first;
      }
      words.erase(kept, words.end());
    }
  }
}

#if TOKSHARD_X86
[[gnu::flatten]] TOKSHARD_AVX2 void Merges::MergeShortAvx2() { MergeShort<Avx2Lanes>(); }
#endif

// Merges a word of any length in O(n log n). Leaves the links in long_next_, and returns the last
// two ids merged.
std::pair<int32_t, int32_t> Merges::MergeLong(std::span<int32_t> ids) {
  const MergeTable::View table = table_.view();
  const auto count = static_cast<uint32_t>(ids.size());
  std::vector<uint32_t>& next = long_next_;
  std::vector<uint32_t> previous(count + 1);
  next.resize(count);
  auto priority_at = [&](uint32_t left) {
    if (left >= count || next[left] == count) return MergeTable::kNever;
    const uint64_t pair = table.Pair(ids[left], ids[next[left]]);
    return table.PriorityIn(table.Slot(pair), pair);
  };
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;
  auto consider = [&](uint32_t left) {
    const uint64_t priority = priority_at(left);
    if (priority != MergeTable::kNever) queue.push(priority << 32 | left);
  };
  for (uint32_t i = 0; i < count; ++i) {
    next[i] = i + 1;
    previous[i] = i - 1;
    consider(i);
  }
  std::pair<int32_t, int32_t> last;
  while (!queue.empty()) {
    const auto at = static_cast<uint32_t>(queue.top());
    const int32_t result = table.Result(queue.top() >> 32);
    queue.pop();
    // A queued merge is stale if the pair at its position now gives another result.
    const uint32_t priority = priority_at(at);
    if (priority == MergeTable::kNever || table.Result(priority) != result) continue;
    last = {ids[at], ids[next[at]]};
    ids[at] = result;
    next[at] = std::exchange(next[next[at]], count);
    previous[next[at]] = at;
    consider(previous[at]);
    consider(at);
  }
  return last;
}

void Merges::Apply(TokenBuffer& out, std::span<size_t> marks) {
  if (words_.empty()) return;
#if TOKSHARD_X86
  if (vector_) MergeShortAvx2();
#endif
  if (!vector_) MergeShort<PortableLanes>();

  size_t read = words_[0].from, written = read;
  auto mark = marks.begin();
  auto put = [&](int32_t id, size_t first, size_t last) {
    out.ids[written] = id;
    *out.offset(written++) = {out.offset(first)->start, out.offset(last)->end};
  };
  auto keep_until = [&](size_t end) {
    for (; mark != marks.end() && *mark <= end; ++mark) *mark -= read - written;
    for (; read < end; ++read) put(out.ids[read], read, read);
  };
  for (const Word& word : words_) {
    keep_until(word.from);
    if (word.cells == kLong) {
      MergeLong({&out.ids[read], word.count});
      for (uint32_t i = 0; i < word.count; i = long_next_[i]) {
        put(out.ids[read + i], read + i, read + long_next_[i] - 1);
      }
    } else {
      const Cell* const cells = &cells_[word.cells];
      for (uint32_t i = 0; i < word.count; i = cells[i].next) {
        put(cells[i].id, read + i, read + cells[i].next - 1);
      }
    }
    read += word.count;
  }
  keep_until(out.size);
  out.size = written;
  Clear();
}

void Merges::Clear() {
  words_.clear();
  cell_count_ = 0;
  lookup_count_ = 0;
  for (std::vector<uint32_t>& words : unfinished_) words.clear();
}

std::optional<std::pair<int32_t, int32_t>> Merges::FinalPair(std::vector<int32_t> ids) {
  if (ids.size() < 2) return std::nullopt;
  const std::pair<int32_t, int32_t> last = MergeLong(ids);
  return long_next_[0] == ids.size() ? std::optional(last) : std::nullopt;
}

}  // namespace tokshard
