#include "models/merge_table.h"

#include <functional>

namespace tokshard {

MergeTable::MergeTable(std::span<const int32_t> triples) {
  const size_t count = triples.size() / 3;
  Require(count < kNever, "too many merges");
  Require(std::all_of(triples.begin(), triples.end(),
                      [](int32_t id) { return id >= 0 && id < kNoToken; }),
          "a merge's id is out of range");
  for (size_t i = 0; i < count; ++i) results_.push_back(triples[3 * i + 2]);

  // Trainers number tokens in the order of their merges. The ids then serve as priorities, which
  // saves a dependent load on each merge.
  const bool by_id =
      std::adjacent_find(results_.begin(), results_.end(), std::greater_equal()) == results_.end();
  std::vector<uint64_t> merges(count);
  for (size_t i = 0; i < count; ++i) {
    merges[i] =
        View::Pair(triples[3 * i], triples[3 * i + 1]) << kPriorityBits | (by_id ? results_[i] : i);
  }
  if (by_id) results_ = std::vector<int32_t>();
  for (slot_count_ = count + count / 3 + 16; !TryBuild(merges); slot_count_ += slot_count_ / 4) {
    Require(slot_count_ < 16 * count + 1024, "the merges cannot be hashed");
  }
}

// Takes the buckets from the fullest down, and finds each a displacement that gives its merges
// free slots.
bool MergeTable::TryBuild(std::span<const uint64_t> merges) {
  constexpr uint64_t kEmpty = UINT64_MAX;
  constexpr uint32_t kFullestBucket = 16;
  slots_.Reserve(slot_count_);
  std::fill_n(slots_.data(), slot_count_, kEmpty);
  displacements_.assign(slot_count_ / 4 + 1, 0);
  const View table = view();

  // Each bucket is a linked list, in which a repeated pair replaces the earlier one.
  constexpr uint32_t kEnd = UINT32_MAX;
  std::vector<uint32_t> heads(displacements_.size(), kEnd), sizes(heads.size()),
      next(merges.size());
  for (uint32_t i = 0; i < merges.size(); ++i) {
    const size_t bucket = table.Bucket(View::Hash(merges[i] >> kPriorityBits));
    uint32_t* link = &heads[bucket];
    while (*link != kEnd && (merges[*link] ^ merges[i]) > kNever) link = &next[*link];
    if (*link == kEnd && ++sizes[bucket] > kFullestBucket) return false;
    next[i] = *link == kEnd ? kEnd : next[*link];
    *link = i;
  }

  std::vector<bool> taken(slot_count_);
  auto fit = [&](size_t bucket) {
    uint64_t members[kFullestBucket];
    size_t slots[kFullestBucket], size = 0;
    for (uint32_t i = heads[bucket]; i != kEnd; i = next[i]) members[size++] = merges[i];
    for (uint32_t displacement = 0; displacement < 256; ++displacement) {
      size_t placed = 0;
      for (; placed < size; ++placed) {
        slots[placed] = table.Index(View::Hash(members[placed] >> kPriorityBits), displacement);
        if (taken[slots[placed]]) break;
        taken[slots[placed]] = true;
      }
      if (placed == size) {
        for (size_t i = 0; i < size; ++i) slots_[slots[i]] = members[i];
        displacements_[bucket] = static_cast<uint8_t>(displacement);
        return true;
      }
      while (placed-- > 0) taken[slots[placed]] = false;
    }
    return false;
  };
  for (uint32_t size = kFullestBucket; size > 0; --size) {
    for (size_t bucket = 0; bucket < sizes.size(); ++bucket) {
      if (sizes[bucket] == size && !fit(bucket)) return false;
    }
  }
  return true;
}

}  // namespace tokshard
