// Copies a Python list of strings into Arrow's layout. The sizes come first, so that the text is
// copied once, into a buffer that never grows.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <span>

namespace tokshard {

// Writes where each text starts in UTF-8, and where the last ends. None counts as empty.
void MeasureTexts(const nanobind::list& texts, std::span<int64_t> starts);

// Fills `out`, which must be just large enough, with the texts back to back.
void JoinTexts(const nanobind::list& texts, std::span<uint8_t> out);

}  // namespace tokshard
