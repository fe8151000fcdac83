// The priority of the merge of two tokens, from a perfect hash table ("hash and displace",
// Belazzougui, Botelho and Dietzfelbinger). A lookup has no branch, so many can be in flight at
// once.
#pragma once

#include "text/buffer.h"
#include "text/tables.h"

namespace tokshard {

class MergeTable {
 public:
  // A slot packs two ids and a priority into 64 bits.
  static constexpr int kIdBits = 21, kPriorityBits = 22;
  static constexpr int32_t kNoToken = (1 << kIdBits) - 1;  // It merges with nothing.
  static constexpr uint32_t kNever = (1 << kPriorityBits) - 1;

  // Triples of left, right and result ids, by priority. A repeated pair takes its last priority.
  explicit MergeTable(std::span<const int32_t> triples);

  // The lookups, on values that a loop can keep in registers.
  struct View {
    const uint64_t* slots;
    const uint8_t* displacements;
    const int32_t* results;  // Null if each priority is its result's id.
    uint64_t slot_count;

    static uint64_t Pair(int32_t left, int32_t right) {
      return uint64_t{static_cast<uint32_t>(left)} << kIdBits | static_cast<uint32_t>(right);
    }
    static uint64_t Hash(uint64_t pair) { return pair * 0x9E3779B97F4A7C15; }

    // There is a bucket for every four slots.
    size_t Bucket(uint64_t hash) const { return (hash >> 32) * slot_count >> 34; }
    size_t Index(uint64_t hash, uint64_t displacement) const {
      return ((hash ^ displacement) * 0xD1B54A32D192ED03 >> 32) * slot_count >> 32;
    }

    // The one slot that can hold this pair.
    const uint64_t* Slot(uint64_t pair) const {
      return slots + Index(Hash(pair), displacements[Bucket(Hash(pair))]);
    }

    // kNever if the slot holds another pair, since the XOR then leaves high bits set.
    static uint32_t PriorityIn(const uint64_t* slot, uint64_t pair) {
      return static_cast<uint32_t>(std::min<uint64_t>(*slot ^ pair << kPriorityBits, kNever));
    }

    int32_t Result(uint32_t priority) const {
      return results ? results[priority] : static_cast<int32_t>(priority);
    }
  };

  View view() const {
    return {slots_.data(), displacements_.data(), results_.empty() ? nullptr : results_.data(),
            slot_count_};
  }

 private:
  bool TryBuild(std::span<const uint64_t> merges);

  Buffer<uint64_t> slots_;
  size_t slot_count_ = 0;
  std::vector<uint8_t> displacements_;
  std::vector<int32_t> results_;
};

}  // namespace tokshard
