// A *tile* is the text that the fast layer takes at a time: pieces of any rows, back to back.
#pragma once

#include "text/piece.h"

namespace tokshard {

struct Tile {
  static constexpr size_t kMostBytes = 32000;
  // The loops over chunks look this far past the last.
  static constexpr size_t kAhead = 96, kRoom = kMostBytes + 2 * kAhead;

  const char* upcoming = nullptr;  // Text that is likely to be read next, to be prefetched.
  size_t size = 0;
  size_t piece_count = 0;
  size_t chunk_count = 0;
  alignas(64) char text[kMostBytes + kPadding];
  uint16_t piece_ends[kMostBytes];

  // Chunk i lies between bounds[i] and bounds[i + 1].
  alignas(64) uint16_t bounds[kRoom];
  alignas(64) uint8_t sizes[kRoom];  // 255 for a longer chunk.
  alignas(64) uint32_t hashes[kRoom];
  alignas(64) uint32_t addresses[kRoom];  // Of the chunks' records, in bytes. 0 stands for none.

  alignas(64) uint8_t slack[kRoom];  // How far a chunk falls short of the 32 bytes that are hashed.
  alignas(64) uint16_t listed[kRoom];  // Room for whatever list a pass makes.

  Text operator[](size_t i) const { return Between(text + bounds[i], text + bounds[i + 1]); }
};

}  // namespace tokshard
