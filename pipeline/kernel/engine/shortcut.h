// The fast layer. It cuts a piece into chunks whose tokens depend on their own text alone, and
// recalls each from the cache. The chunks not seen before are set aside, go through the remaining
// stages together, and have their tokens spliced in.
#pragma once

#include <functional>

#include "chunk_cache.h"
#include "cuts.h"

namespace tokshard {

class Shortcut {
 public:
  struct Miss {
    Text text;
    uint32_t first;  // The index of its first character.
    uint32_t chars;
    size_t end = 0;  // Where its tokens end in the output.
    uint32_t dropped = 0;
  };

  // Appends the tokens of each miss to the output, and fills in `end` and `dropped`.
  using Resolve = std::function<void(std::span<Miss>)>;

  // Without `cuts`, a piece is one chunk. Without `cached`, no chunk is remembered.
  Shortcut(const Cuts* cuts, bool cached, bool vector, Output& out, Resolve resolve);

  // `piece` does not start with unplaced text.
  void Encode(const Piece& piece);

 private:
  static constexpr uint32_t kWindow = 16384;  // Bytes cut at a time.
  static constexpr uint32_t kAhead = 16;      // Chunks between an entry's prefetch and its use.

  // A place in the output where the tokens of a miss belong.
  struct Gap {
    size_t at;
    uint32_t miss;
    uint32_t first;
  };

  template <typename Entries>
  uint32_t EncodeChunks(const char* text, size_t count, uint32_t first);
  uint32_t EncodeChunksAvx2(const char* text, size_t count, uint32_t first);
  uint32_t SetAside(Text chunk, uint32_t hash, uint32_t first);
  void FillGaps();

  const Cuts* cuts_;
  bool cached_;
  bool vector_;
  Output& out_;
  Resolve resolve_;
  ChunkCache cache_;

  // Of the current window.
  std::vector<uint32_t> bounds_;
  std::vector<Miss> misses_;
  std::array<uint16_t, 2048> miss_by_hash_{};  // A guess, to be checked: it is never cleared.
  std::vector<Gap> gaps_;
  std::vector<int32_t> found_ids_;
  std::vector<Span> found_spans_;
};

}  // namespace tokshard
