// Bin packing: each item goes to the fullest row that still has room for it.
#pragma once

#include <cstdint>
#include <span>

namespace tokshard {

// Places the items in the order given and writes each one's row, numbered as they are opened.
void BestFit(std::span<const int64_t> sizes, int64_t capacity, std::span<int64_t> rows);

}  // namespace tokshard
