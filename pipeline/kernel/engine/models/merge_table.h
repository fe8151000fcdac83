// The priority of the merge of two tokens, from a perfect hash table ("hash and displace",
// Belazzougui, Botelho and Dietzfelbinger). A lookup has no branch, so many can be in flight at
// once. Building the table is slow, so the compiler does it.
#pragma once

#include "text/buffer.h"
#include "text/tables.h"

namespace tokshard {

class MergeTable {
 public:
  // A slot packs two ids and a priority into 64 bits.
  static constexpr int kIdBits = 21, kPriorityBits = 22;
  static constexpr uint32_t kNoToken = (1 << kIdBits) - 1;  // It merges with nothing.
  static constexpr uint32_t kNever = (1 << kPriorityBits) - 1;

  struct Built {
    uint64_t multiplier;
    std::vector<uint64_t> slots;
    std::vector<uint16_t> displacements;
    std::vector<uint32_t> results;  // By priority. Empty if each priority is its result's id.
  };

  // Triples of left, right and result ids, by priority. A repeated pair takes its last priority.
  static Built Build(std::span<const uint32_t> triples);

  MergeTable(uint64_t multiplier, std::span<const std::byte> slots,
             std::vector<uint16_t> displacements, std::vector<uint32_t> results);

  // The lookups, on values that a loop can keep in registers.
  struct View {
    const uint64_t* slots;
    const uint16_t* displacements;
    const uint32_t* results;
    uint64_t multiplier;
    // A hash's top bits choose a bucket, and the next ones a slot, before the bucket displaces it.
    uint64_t bucket_shift, slot_shift, slot_mask;

    static uint64_t Pair(uint64_t left, uint64_t right) {
      return left << (kIdBits + kPriorityBits) | right << kPriorityBits;
    }

    size_t Bucket(uint64_t pair) const { return pair * multiplier >> bucket_shift; }
    size_t Slot(uint64_t pair, uint64_t displacement) const {
      return ((pair * multiplier >> slot_shift) + displacement) & slot_mask;
    }

    size_t Slot(uint64_t pair) const { return Slot(pair, displacements[Bucket(pair)]); }

    // kNever if the slot holds another pair, since the XOR then leaves high bits set.
    static uint32_t PriorityIn(uint64_t slot, uint64_t pair) {
      return static_cast<uint32_t>(std::min<uint64_t>(slot ^ pair, kNever));
    }
    uint32_t Priority(uint64_t pair) const { return PriorityIn(slots[Slot(pair)], pair); }

    uint32_t Result(uint32_t priority) const { return results ? results[priority] : priority; }
  };

  const View& view() const { return view_; }

 private:
  Buffer<uint64_t> slots_;
  std::vector<uint16_t> displacements_;
  std::vector<uint32_t> results_;
  View view_;
};

}  // namespace tokshard
