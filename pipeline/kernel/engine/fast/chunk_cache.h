// Remembers the tokens of short texts, in bounded memory.
//
// Records lie back to back in the order of first sight, which packs the frequent words into few
// cache lines. A small index finds them, so a miss costs no trip to main memory. When the records
// are full, all but the first quarter are forgotten. A frequent word is seen early, so it stays.
#pragma once

#include <span>

#include "fast/tile.h"
#include "text/token_buffer.h"

namespace tokshard {

// A lookup compares only a few bits of the hash, so Copy checks that the record holds the text.
class ChunkCache {
 public:
  static constexpr size_t kLongestText = 255, kMostTokensPerByte = 4;

  explicit ChunkCache(bool vector) : vector_(vector) {}

  // Hashes the chunks, and sets the address of each whose record is in its first slot of the index.
  // Returns the numbers of the others. Making room for them voids the addresses of earlier tiles.
  std::span<uint16_t> Locate(Tile& tile);

  // The address of a record that Locate did not find at once, or 0 if there is none.
  uint32_t Search(uint32_t hash);

  // Prefetches what Remember will need.
  void Expect(uint32_t hash) const { __builtin_prefetch(&slots_[hash & mask_]); }

  // Returns the new record's address, or 0 if the tokens do not fit a record.
  // It reads up to 32 bytes past the end of `text`, `ids` and `spans`.
  uint32_t Remember(Text text, uint32_t hash, std::span<const int32_t> ids, const ShortSpan* spans,
                    uint32_t dropped);

  // How far the tile has been written: the next chunk's number, and its first character's index.
  struct Progress {
    size_t chunk;
    int32_t first;
  };

  // Appends the tokens of the chunks up to the bound `end`. It stops early at a chunk whose address
  // does not hold its text.
  void Copy(const Tile& tile, size_t end, Progress& progress, TokenBuffer& out);

 private:
  void MakeRoom(size_t texts, size_t bytes);
  void Reindex(size_t size);
  void Insert(uint32_t hash, uint32_t address);

  bool vector_;
  Buffer<uint32_t> slots_;
  uint32_t mask_ = 0;
  size_t count_ = 0;
  Buffer<char> records_;
  uint32_t end_ = 0;
  uint32_t kept_end_ = 0;  // Of the records that are never forgotten.
};

}  // namespace tokshard
