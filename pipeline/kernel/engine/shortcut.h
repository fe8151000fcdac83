// The fast layer. It cuts a piece into chunks whose tokens depend on their own text alone, and
// recalls each from the cache. Only a chunk not seen before goes through the remaining stages.
#pragma once

#include <functional>

#include "chunk_cache.h"
#include "cuts.h"
#include "piece.h"

namespace tokshard {

class Shortcut {
 public:
  // Appends a piece's tokens to the output, by the general path.
  using Fallback = std::function<void(const Piece&)>;

  // Without `cuts`, a piece is one chunk. Without `cached`, every chunk falls back.
  Shortcut(const Cuts* cuts, bool cached, bool vector, Output& out, Fallback fallback);

  void Encode(const Piece& piece);

 private:
  static constexpr uint32_t kWindow = 16384;  // Bytes cut at a time.
  static constexpr uint32_t kAhead = 16;      // Chunks between an entry's prefetch and its use.

  template <typename Entries>
  uint32_t EncodeChunks(const char* text, size_t count, uint32_t first);
  uint32_t EncodeChunksAvx2(const char* text, size_t count, uint32_t first);
  uint32_t EncodeSlowly(Text chunk, uint32_t first);

  const Cuts* cuts_;
  bool cached_;
  bool vector_;
  Output& out_;
  Fallback fallback_;
  ChunkCache cache_;
  std::vector<uint32_t> bounds_;
};

}  // namespace tokshard
