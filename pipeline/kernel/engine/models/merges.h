// Applies BPE merges. A merge's *priority* is its number in the list, the lowest goes first, and of
// equals the leftmost.
//
// Within a word each merge waits for the table lookups of the one before. So words are collected,
// and then advanced in rounds of one merge each. A round asks for its lookups, which prefetches
// them, and the next round starts by reading the answers.
#pragma once

#include <array>
#include <optional>

#include "models/merge_table.h"
#include "text/token_buffer.h"

namespace tokshard {

class Merges {
 public:
  // What a long word needs for each token: two links, and about two entries of the queue.
  static constexpr size_t kBytesPerToken = 24;

  // `shared_ids` says that two tokens have one id. The result then depends on how the reference's
  // queue treats stale merges, so every word goes through MergeLong, which does as it does.
  Merges(MergeTable table, bool shared_ids, bool vector)
      : table_(std::move(table)), shared_ids_(shared_ids), vector_(vector) {}

  // These three are Model's NoteWord, FinishWords and ForgetWords.
  void Add(const TokenBuffer& out, size_t from);
  void Apply(TokenBuffer& out, std::span<size_t> marks);
  void Clear();

  // The two ids whose merge finally makes one token of `ids`, if any does.
  std::optional<std::pair<int32_t, int32_t>> FinalPair(std::vector<int32_t> ids);

 private:
  // A short word is a ring of linked cells: one for each token, and one that merges with nothing.
  // It has room for 16, 32, ... or 256. A long word has no cells, and goes through a priority
  // queue.
  static constexpr size_t kWidths = 5;
  static constexpr uint32_t kNarrowest = 16, kLong = UINT32_MAX;

  struct Word {
    size_t from;
    uint32_t count;
    uint32_t cells;
  };

  struct Cell {
    int32_t id;
    uint16_t next;
    uint16_t previous;
  };

  struct Lookup {
    const uint64_t* slot;
    uint64_t pair;
    uint32_t cell;
    uint32_t index;
  };

  static Lookup Ask(const MergeTable::View& table, int32_t left, int32_t right, uint32_t first,
                    uint32_t index);
  template <typename Lanes>
  void MergeShort();
  void MergeShortAvx2();
  std::pair<int32_t, int32_t> MergeLong(std::span<int32_t> ids);

  MergeTable table_;
  bool shared_ids_;
  bool vector_;

  std::vector<Word> words_;
  Buffer<Cell> cells_;
  Buffer<uint32_t> order_;  // By cell: (priority of its merge with the next) << 8 | its index.
  uint32_t cell_count_ = 0;
  Buffer<Lookup> lookups_;
  size_t lookup_count_ = 0;
  std::array<std::vector<uint32_t>, kWidths> unfinished_;  // First cells, by width.
  std::vector<uint32_t> long_next_;
};

}  // namespace tokshard
