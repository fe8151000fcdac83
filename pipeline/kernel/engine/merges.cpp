#include "merges.h"

#include <queue>
#include <utility>

#include "cpu.h"

namespace tokshard {
namespace {

constexpr size_t kMostScanned = 254;
constexpr uint64_t kFree = UINT64_MAX;

uint64_t Pair(int32_t left, int32_t right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

uint32_t Hash(uint64_t pair) { return static_cast<uint32_t>(pair * 0x9E3779B97F4A7C15 >> 36); }

struct PortableLanes {
  static uint32_t Min(const uint32_t* values, size_t count) {
    uint32_t least = UINT32_MAX;
    for (size_t i = 0; i < count; ++i) least = std::min(least, values[i]);
    return least;
  }
};

#if TOKSHARD_X86
struct Avx2Lanes {
  // Reads up to a multiple of 16 values.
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

Merges::Merges(std::span<const int32_t> triples, bool shared_ids, bool vector)
    : shared_ids_(shared_ids), vector_(vector) {
  const size_t count = triples.size() / 3;
  Require(count < kNever, "too many merges");
  const size_t size = std::bit_ceil(3 * count + 1);
  mask_ = static_cast<uint32_t>(size - 1);
  table_.Reserve(size);
  std::fill_n(table_.data(), size, Merge{kFree, kNever, kNoId});
  for (uint32_t rank = 0; rank < count; ++rank) {
    const int32_t left = triples[3 * rank], right = triples[3 * rank + 1];
    Require(left >= 0 && right >= 0, "a merge has no id");
    table_[&Find(left, right) - table_.data()] = {Pair(left, right), rank, triples[3 * rank + 2]};
  }
}

inline const Merges::Merge& Merges::Find(int32_t left, int32_t right) const {
  const uint64_t pair = Pair(left, right);
  for (uint32_t i = Hash(pair);; ++i) {
    const Merge& merge = table_[i & mask_];
    if (merge.pair == pair || merge.pair == kFree) return merge;
  }
}

template <typename Lanes>
inline void Merges::Scan(std::vector<Token>& tokens) const {
  const auto count = static_cast<uint32_t>(tokens.size());
  alignas(32) uint32_t order[kMostScanned + 2 + 16];
  int32_t ids[kMostScanned + 2], results[kMostScanned + 2];
  uint8_t next[kMostScanned + 2], previous[kMostScanned + 2];
  auto consider = [&](uint32_t left, uint32_t right) {
    const Merge& merge = Find(ids[left], ids[right]);
    results[left] = merge.result;
    return merge.rank << 8 | left;
  };
  ids[0] = ids[count + 1] = kNoId;
  order[0] = UINT32_MAX;
  for (uint32_t i = 1; i <= count; ++i) {
    ids[i] = tokens[i - 1].id;
    next[i] = static_cast<uint8_t>(i + 1);
    previous[i] = static_cast<uint8_t>(i - 1);
  }
  for (uint32_t i = 1; i < count; ++i) order[i] = consider(i, i + 1);
  std::fill_n(order + count, 16, UINT32_MAX);

  for (uint32_t best = Lanes::Min(order, count); best >> 8 != kNever;) {
    const uint32_t at = best & 0xFF, before = previous[at], gone = next[at], after = next[gone];
    ids[at] = results[at];
    next[at] = static_cast<uint8_t>(after);
    previous[after] = static_cast<uint8_t>(at);
    order[before] = order[at] = order[gone] = UINT32_MAX;
    const uint32_t left = consider(before, at), right = consider(at, after);
    best = std::min({Lanes::Min(order, count), left, right});
    order[before] = left;
    order[at] = right;
  }
  size_t size = 0;
  for (uint32_t i = 1; i <= count; i = next[i]) {
    tokens[size++] = {ids[i], tokens[i - 1].start, tokens[next[i] - 2].end};
  }
  tokens.resize(size);
}

#if TOKSHARD_X86
[[gnu::flatten]] TOKSHARD_AVX2 void Merges::ScanAvx2(std::vector<Token>& tokens) const {
  Scan<Avx2Lanes>(tokens);
}
#endif

// For long pieces, in O(n log n). A queued merge is stale if its place now gives another result.
void Merges::Queue(std::vector<Token>& tokens) const {
  const auto count = static_cast<uint32_t>(tokens.size());
  using Entry = std::pair<uint64_t, int32_t>;  // Rank and place, then the result.
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
  std::vector<uint32_t> next(count), previous(count + 1);
  auto consider = [&](uint32_t left) {
    if (left >= count || next[left] == count) return;
    const Merge& merge = Find(tokens[left].id, tokens[next[left]].id);
    if (merge.rank != kNever) queue.emplace(uint64_t{merge.rank} << 32 | left, merge.result);
  };
  for (uint32_t i = 0; i < count; ++i) {
    next[i] = i + 1;
    previous[i] = i - 1;
    consider(i);
  }
  while (!queue.empty()) {
    const auto at = static_cast<uint32_t>(queue.top().first);
    const int32_t result = queue.top().second;
    queue.pop();
    const uint32_t gone = next[at];
    if (gone == count || Find(tokens[at].id, tokens[gone].id).result != result) continue;
    tokens[at].id = result;
    tokens[at].end = tokens[gone].end;
    next[at] = std::exchange(next[gone], count);
    previous[next[at]] = at;
    consider(previous[at]);
    consider(at);
  }
  size_t size = 0;
  for (uint32_t i = 0; i < count; i = next[i]) tokens[size++] = tokens[i];
  tokens.resize(size);
}

void Merges::Apply(std::vector<Token>& tokens) {
  if (tokens.size() < 2) return;
  if (tokens.size() > kMostScanned || shared_ids_) return Queue(tokens);
#if TOKSHARD_X86
  if (vector_) return ScanAvx2(tokens);
#endif
  Scan<PortableLanes>(tokens);
}

}  // namespace tokshard
