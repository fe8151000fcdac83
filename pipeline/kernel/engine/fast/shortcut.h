// The fast layer. It cuts a piece into *chunks*, whose tokens depend on their own text alone, and
// copies each chunk's tokens from the cache.
//
// Text is taken a *tile* of 16 kB at a time, in three passes: find each chunk's record; take the
// chunks that have none, the *misses*, through the remaining stages together; and write the tokens.
// So each pass knows its addresses ahead, and none waits for memory.
#pragma once

#include "fast/chunk_cache.h"
#include "pipeline.h"

namespace tokshard {

class Shortcut final : public Bypass {
 public:
  // Without `cuts`, a piece is one chunk. Without `cached`, no chunk is remembered.
  Shortcut(Pipeline& pipeline, size_t level, std::optional<Cuts> cuts, bool cached, bool vector,
           TokenBuffer& out);

  void Encode(const Piece& piece) override;

 private:
  void FindRecords();
  void WriteUncached(Text chunk, uint32_t& first);

  Pipeline& pipeline_;
  std::optional<Cuts> cuts_;
  bool cached_;
  TokenBuffer& out_;
  ChunkCache cache_;

  std::unique_ptr<Tile> tile_{new Tile};  // Not zeroed: few of its pages may be needed.
  std::vector<Pipeline::Sample> misses_;  // The tile's chunks that are new to the cache.
  std::vector<uint32_t> miss_keys_;       // The hash of each miss, and later its record's address.
  std::array<uint16_t, 2048> miss_by_hash_{};  // A guess, to be checked: it is never cleared.
};

}  // namespace tokshard
