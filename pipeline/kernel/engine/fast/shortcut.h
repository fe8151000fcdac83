// The fast layer. It cuts a piece into chunks whose tokens depend on their own text alone, and
// copies each chunk's tokens from the cache.
//
// A window of text takes three passes: find each chunk's record; take the chunks that have none
// through the remaining stages, together; and write the tokens. So each pass knows its addresses
// ahead, and none waits for memory.
#pragma once

#include <functional>

#include "fast/chunk_cache.h"
#include "fast/cuts.h"

namespace tokshard {

class Shortcut {
 public:
  struct Miss {
    Text text;
    uint32_t hash = 0;
    uint32_t dropped = 0;
    size_t end = 0;  // Where its tokens end in the output.
    uint32_t address = 0;
  };

  // Appends each miss's tokens to the output, with offsets from 0, and sets `end` and `dropped`.
  using Resolve = std::function<void(std::span<Miss>)>;

  // Without `cuts`, a piece is one chunk. Without `cached`, no chunk is remembered.
  Shortcut(Cuts* cuts, bool cached, bool vector, TokenBuffer& out, Resolve resolve);

  // `piece` does not start with unplaced text.
  void Encode(const Piece& piece);

 private:
  void FindRecords();
  void WriteUncached(Text chunk, uint32_t& first);

  Cuts* cuts_;
  bool cached_;
  TokenBuffer& out_;
  Resolve resolve_;
  ChunkCache cache_;

  // Of the current window.
  std::unique_ptr<Tile> tile_{new Tile};  // Not zeroed: few of its pages may be needed.
  std::vector<Miss> misses_;
  std::array<uint16_t, 2048> miss_by_hash_{};  // A guess, to be checked: it is never cleared.
};

}  // namespace tokshard
