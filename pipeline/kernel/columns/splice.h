// Builds a column out of runs, each a copy of a stretch of another column or one repeated value.
// Templates, truncation, windows, padding and packing all come down to this.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <stdexcept>

namespace tokshard {

// Run i has lengths[i] values: those of `source` from starts[i] on or, where that is negative,
// copies of fills[i]. The runs must fill `out` exactly.
template <typename T>
void Splice(std::span<const T> source, std::span<const int64_t> starts,
            std::span<const int64_t> lengths, std::span<const T> fills, std::span<T> out) {
  if (starts.size() != lengths.size() || fills.size() != lengths.size()) {
    throw std::invalid_argument("each run needs a start, a length and a fill");
  }
  for (size_t i = 0; i < lengths.size(); ++i) {
    const auto length = static_cast<size_t>(lengths[i]);
    if (length > out.size()) throw std::invalid_argument("the runs overfill the output");
    if (starts[i] < 0) {
      std::fill_n(out.begin(), length, fills[i]);
    } else {
      const auto start = static_cast<size_t>(starts[i]);
      if (start > source.size() || length > source.size() - start) {
        throw std::invalid_argument("a run lies outside the source");
      }
      std::copy_n(source.begin() + start, length, out.begin());
    }
    out = out.subspan(length);
  }
  if (!out.empty()) throw std::invalid_argument("the runs do not fill the output");
}

}  // namespace tokshard
