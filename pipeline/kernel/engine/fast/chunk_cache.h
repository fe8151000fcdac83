// Remembers the tokens of short texts, in bounded memory.
//
// Records lie back to back in the order of first sight, which packs the frequent words into few
// cache lines. A small index finds them, so a miss costs no trip to main memory. When the records
// are full everything is forgotten: the words that matter come back within a few megabytes of text.
#pragma once

#include <span>

#include "fast/cuts.h"
#include "text/token_buffer.h"

namespace tokshard {

// Neighbouring chunks of a text: number i lies between bounds[i] and bounds[i + 1].
struct Tile {
  static constexpr size_t kMost = Cuts::kTileSize + 2, kAhead = 48;

  const char* text;
  size_t count;
  // The loops over these look up to kAhead values past `count`.
  uint32_t bounds[kMost + kAhead];
  uint32_t hashes[kMost + kAhead];
  uint32_t addresses[kMost + kAhead];  // Of their records, in bytes. 0 stands for none.
  uint32_t unfound[kMost + kAhead];    // Room for the result of Locate.

  Text operator[](size_t i) const { return {text + bounds[i], bounds[i + 1] - bounds[i]}; }
};

// A lookup compares only a few bits of the hash, so its record may be for another text. Copy
// checks.
class ChunkCache {
 public:
  static constexpr size_t kLongestText = 255;

  explicit ChunkCache(bool vector) : vector_(vector) {}

  // Hashes the chunks, and sets the address of each that is in the first slot it could be in.
  // Returns the numbers of the others. It makes room for all of them, which voids earlier
  // addresses.
  std::span<uint32_t> Locate(Tile& tile);

  // The address of a record that Locate did not find at once, or 0 if there is none.
  uint32_t Search(uint32_t hash);

  // Returns the new record's address, or 0 if the tokens do not fit one. `spans` count from 0.
  uint32_t Remember(Text text, uint32_t hash, std::span<const int32_t> ids, const Span* spans,
                    uint32_t dropped);

  // Appends the tokens of the chunks from number `from`, and moves `first` past their characters.
  // Stops at a chunk whose address does not hold its text, and returns its number.
  size_t Copy(const Tile& tile, size_t from, uint32_t& first, TokenBuffer& out);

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
};

}  // namespace tokshard
