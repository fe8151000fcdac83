#include "models/merge_table.h"

#include <functional>
#include <numeric>

namespace tokshard {
namespace {

using View = MergeTable::View;

// A view that can hash, but has no tables yet. Both counts are powers of two.
View Hasher(uint64_t multiplier, size_t slots, size_t buckets) {
  const uint64_t bucket_shift = 64 - std::countr_zero(buckets);
  return {nullptr,    nullptr,      nullptr,
          multiplier, bucket_shift, bucket_shift - std::countr_zero(slots),
          slots - 1};
}

// Takes the buckets from the fullest down, and finds each a displacement that gives its merges
// free slots. `merges` are the values of slots, with no pair twice.
bool TryFill(std::span<const uint64_t> merges, MergeTable::Built& built) {
  constexpr uint64_t kPairMask = ~uint64_t{MergeTable::kNever}, kEmpty = UINT64_MAX;
  const size_t buckets = built.displacements.size();
  const View hasher = Hasher(built.multiplier, built.slots.size(), buckets);
  std::vector<uint32_t> starts(buckets + 1);
  for (uint64_t merge : merges) ++starts[hasher.Bucket(merge & kPairMask)];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<uint64_t> by_bucket(merges.size());
  for (uint64_t merge : merges) by_bucket[--starts[hasher.Bucket(merge & kPairMask)]] = merge;
  auto members = [&](size_t bucket) {
    return std::span(by_bucket).subspan(starts[bucket], starts[bucket + 1] - starts[bucket]);
  };
  auto slot = [&](uint64_t merge, size_t displacement) -> uint64_t& {
    return built.slots[hasher.Slot(merge & kPairMask, displacement)];
  };

  // No displacement separates two merges that share both their bucket and their slot.
  for (size_t bucket = 0; bucket < buckets; ++bucket) {
    const std::span<uint64_t> all = members(bucket);
    for (size_t i = 1; i < all.size(); ++i) {
      auto collides = [&](uint64_t other) { return &slot(other, 0) == &slot(all[i], 0); };
      if (i > 64 || std::any_of(all.begin(), all.begin() + i, collides)) return false;
    }
  }

  std::vector<uint32_t> order(buckets);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](auto a, auto b) { return members(a).size() > members(b).size(); });
  std::fill(built.slots.begin(), built.slots.end(), kEmpty);
  for (const uint32_t bucket : order) {
    const std::span<uint64_t> all = members(bucket);
    size_t displacement = 0;
    auto is_free = [&](uint64_t merge) { return slot(merge, displacement) == kEmpty; };
    while (!std::all_of(all.begin(), all.end(), is_free)) {
      if (++displacement > UINT16_MAX) return false;
    }
    for (uint64_t merge : all) slot(merge, displacement) = merge;
    built.displacements[bucket] = static_cast<uint16_t>(displacement);
  }
  return true;
}

}  // namespace

MergeTable::Built MergeTable::Build(std::span<const uint32_t> triples) {
  const size_t count = triples.size() / 3;
  Require(count < kNever, "too many merges");
  Require(
      std::all_of(triples.begin(), triples.end(), [](uint32_t id) { return id + 1 < kNoToken; }),
      "a merge's id is out of range");
  Built built{0x9E3779B97F4A7C15, {}, {}, {}};
  std::vector<uint32_t>& results = built.results;
  for (size_t i = 0; i < count; ++i) results.push_back(triples[3 * i + 2]);

  // Trainers number tokens in the order of their merges. The ids then serve as priorities, which
  // saves a dependent load on each merge.
  const bool by_id =
      std::adjacent_find(results.begin(), results.end(), std::greater_equal()) == results.end();
  std::vector<uint64_t> merges(count);
  for (size_t i = 0; i < count; ++i) {
    merges[i] = View::Pair(triples[3 * i], triples[3 * i + 1]) | (by_id ? results[i] : i);
  }
  if (by_id) results.clear();
  std::sort(merges.begin(), merges.end(), std::greater());
  auto same_pair = [](uint64_t a, uint64_t b) { return (a ^ b) <= kNever; };
  merges.erase(std::unique(merges.begin(), merges.end(), same_pair), merges.end());

  // About one multiplier in seven works for a full table.
  for (size_t slots = std::bit_ceil(count + count / 50 + 16);; slots *= 2) {
    Require(slots < 16 * count + 1024, "the merges cannot be hashed");
    built.slots.resize(slots);
    built.displacements.resize(std::bit_ceil(count / 5 + 2));
    for (int attempt = 0; attempt < 64; ++attempt) {
      if (TryFill(merges, built)) return built;
      built.multiplier = built.multiplier * 0xD1B54A32D192ED03 + 0x2545F4914F6CDD1E;
    }
  }
}

MergeTable::MergeTable(uint64_t multiplier, std::span<const std::byte> slots,
                       std::vector<uint16_t> displacements, std::vector<uint32_t> results)
    : slots_(slots), displacements_(std::move(displacements)), results_(std::move(results)) {
  const size_t count = slots.size() / sizeof(uint64_t);
  Require(count >= 16 && std::has_single_bit(count) && displacements_.size() >= 2 &&
              std::has_single_bit(displacements_.size()),
          "a merge table has the wrong size");
  view_ = Hasher(multiplier, count, displacements_.size());
  view_.slots = slots_.data();
  view_.displacements = displacements_.data();
  view_.results = results_.empty() ? nullptr : results_.data();
}

}  // namespace tokshard
