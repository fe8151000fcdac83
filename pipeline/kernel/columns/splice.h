// Builds a column out of runs, each a copy of a stretch of another column or one repeated value.
// Templates, truncation, windows, padding and packing all come down to this.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

namespace tokshard {

template <typename T>
void CopyRun(std::span<const T> source, size_t start, std::span<T> out) {
  if (start > source.size() || out.size() > source.size() - start) {
    throw std::invalid_argument("a run lies outside the source");
  }
  std::copy_n(source.begin() + start, out.size(), out.begin());
}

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
      CopyRun(source, static_cast<size_t>(starts[i]), out.first(length));
    }
    out = out.subspan(length);
  }
  if (!out.empty()) throw std::invalid_argument("the runs do not fill the output");
}

// The same for runs that all are copies. Run i starts at starts[i] in sources[source_of_run[i]].
template <typename T>
void SpliceMany(const std::vector<std::span<const T>>& sources,
                std::span<const int64_t> source_of_run, std::span<const int64_t> starts,
                std::span<const int64_t> lengths, std::span<T> out) {
  if (starts.size() != lengths.size() || source_of_run.size() != lengths.size()) {
    throw std::invalid_argument("each run needs a source, a start and a length");
  }
  for (size_t i = 0; i < lengths.size(); ++i) {
    const auto length = static_cast<size_t>(lengths[i]);
    if (length > out.size()) throw std::invalid_argument("the runs overfill the output");
    CopyRun(sources.at(source_of_run[i]), static_cast<size_t>(starts[i]), out.first(length));
    out = out.subspan(length);
  }
  if (!out.empty()) throw std::invalid_argument("the runs do not fill the output");
}

}  // namespace tokshard
