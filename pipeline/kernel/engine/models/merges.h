// Applies BPE merges to one word, as the reference does. A merge's *priority* is its number in the
// list. The lowest goes first, and of equals the leftmost.
#pragma once

#include "models/merge_table.h"
#include "models/model.h"

namespace tokshard {

class Merges {
 public:
  // What a word needs for each token: two links, and about two entries of the queue.
  static constexpr size_t kBytesPerToken = 24;

  // Takes O(n log n). Returns the two ids that were merged last.
  std::pair<int32_t, int32_t> Apply(const MergeTable::View& table, std::vector<Token>& tokens);

 private:
  struct Links {
    uint32_t next;
    uint32_t previous;
  };

  std::vector<Links> links_;
  std::vector<uint64_t> queue_;  // A heap of (priority << 32 | position).
};

}  // namespace tokshard
