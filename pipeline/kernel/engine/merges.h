// Applies BPE merges: the lowest rank first, and the leftmost of equals.
#pragma once

#include "buffer.h"
#include "model.h"

namespace tokshard {

class Merges {
 public:
  // Triples of left, right and result ids, by rank. A repeated pair takes its last rank.
  // With `shared_ids`, two tokens have one id, and only the reference's own queue gives its result.
  Merges(std::span<const int32_t> triples, bool shared_ids, bool vector);

  // Merges `tokens` in place. Each must start where the one before it ends.
  void Apply(std::vector<Token>& tokens);

 private:
  static constexpr uint32_t kNever = 0xFFFFFF;

  struct Merge {
    uint64_t pair;
    uint32_t rank;
    int32_t result;
  };

  const Merge& Find(int32_t left, int32_t right) const;
  template <typename Lanes>
  void Scan(std::vector<Token>& tokens) const;
  void ScanAvx2(std::vector<Token>& tokens) const;
  void Queue(std::vector<Token>& tokens) const;

  Buffer<Merge> table_;
  uint32_t mask_;
  bool shared_ids_;
  bool vector_;
};

}  // namespace tokshard
