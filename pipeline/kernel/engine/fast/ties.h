// The pairs of three-byte characters that a merge may join. engine/compiler/inner_cuts.py lists
// them. Only a bit of each tie's hash is kept, so a few more pairs seem tied. That only gives up
// cuts.
#pragma once

#include <span>
#include <vector>

#include "text/utf8.h"

namespace tokshard {

class Ties {
 public:
  // A tie is a little-endian number: six bytes, or the two before the point and the one after it.
  explicit Ties(std::span<const uint64_t> ties) {
    for (const uint64_t tie : ties) words_[Hash(tie) / 64] |= uint64_t{1} << Hash(tie) % 64;
  }

  // For the point p, between two such characters of padded text.
  bool Across(const char* p) const {
    const uint64_t bytes = Load64(p - 3);
    return (Bit(bytes & 0xFFFFFFFFFFFF) | Bit(bytes >> 8 & 0xFFFFFF)) & 1;
  }

 private:
  static constexpr int kHashBits = 19;

  static uint64_t Hash(uint64_t tie) { return tie * 0x9E3779B97F4A7C15 >> (64 - kHashBits); }
  uint64_t Bit(uint64_t tie) const { return words_[Hash(tie) / 64] >> Hash(tie) % 64; }

  std::vector<uint64_t> words_ = std::vector<uint64_t>((1 << kHashBits) / 64);
};

}  // namespace tokshard
