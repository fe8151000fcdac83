// Applies BPE merges to many short words side by side.
//
// Within a word each merge waits for the table lookups of the one before. So all the words advance
// in *rounds* of one merge each. A round is a few loops with no branch in them: find each word's
// best merge, make those merges, and look up the new pairs.
//
// Tokens are kept at the position of their first byte in the word list. Each byte starts as a token
// of its own, and the caller then joins those that belong together.
#pragma once

#include <array>

#include "models/merge_table.h"
#include "models/word_list.h"

namespace tokshard {

class Rounds {
 public:
  // The id of text that has no token. Its word is declined.
  static constexpr uint32_t kUnspelled = MergeTable::kNoToken - 1;

  // One token in the place of `size` bytes.
  struct Join {
    uint16_t start;
    uint16_t size;
    uint32_t id;
  };

  struct Word {
    uint16_t start;
    uint16_t size;
  };

  Rounds(const MergeTable::View& table, const std::array<uint32_t, 256>& byte_ids, bool vector);

  // Gives each byte its token. Returns where the characters that are not ASCII start.
  std::span<const uint16_t> Begin(const WordList& words);

  // `joins` are in order, apart, and of two to four bytes each.
  void JoinChars(std::span<const Join> joins);

  // For a single join of any size. It replaces any earlier joins that it covers.
  void JoinAny(Join join);

  void Finish(const WordList& words, WordTokens& out);

 private:
  struct Lookup {
    void Set(uint32_t left, uint32_t right, size_t left_position) {
      pair = MergeTable::View::Pair(left, right);
      position = static_cast<uint32_t>(left_position);
    }

    uint64_t pair;
    uint32_t position;
    uint32_t slot;
  };

  void LookUp(Lookup* end);
  template <bool kPriorityIsId>
  Lookup* MakeMerges(size_t count);
  template <typename Lanes>
  void Merge(const WordList& words);
  void MergeByVector(const WordList& words);

  MergeTable::View table_;
  std::array<uint32_t, 256> byte_ids_;
  Buffer<uint32_t> byte_priorities_;  // By two bytes, as a little-endian number.
  [[maybe_unused]] bool vector_;

  // By position. A token's size is at both its ends, so that each of its neighbours can be found.
  Buffer<uint32_t> ids_;
  Buffer<uint8_t> sizes_;
  Buffer<uint32_t> priorities_;  // Of a token's merge with the next, shifted left by 8.

  Buffer<uint16_t> char_starts_;
  Buffer<Word> words_;      // Those that may have merges left.
  Buffer<uint32_t> bests_;  // The next merge of each: its priority << 8 | its offset in the word.
  Buffer<Lookup> lookups_;
};

}  // namespace tokshard
