// Packs values of `width` bits each, lowest bits first. The loops are plain enough for the
// compiler to vectorize with any machine's baseline instructions.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tokshard {

// Values are packed this many at a time, which makes a whole number of words at any width.
inline constexpr size_t kPackedAtOnce = 64;

// The bytes after its own that packing may overwrite.
inline constexpr size_t kPackingSpill = 8;

// Packs kPackedAtOnce values, each below 2^width, into 8 * width bytes. The width is 0 to 32.
void PackValues(const uint32_t* values, int width, uint8_t* out);

}  // namespace tokshard
