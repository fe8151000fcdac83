// Compares texts by their runs of five words: roughly with a MinHash sketch, and then exactly.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "words.h"

namespace tokshard {

constexpr size_t kRunWords = 5;
constexpr size_t kBinBits = 7, kBins = size_t{1} << kBinBits;
using Sketch = std::array<uint64_t, kBins>;

// Each run falls into one bin, which keeps its lowest hash. While any bin is empty, all runs are
// thrown again, and count only for the bins that were empty ("Fast Similarity Sketching",
// Dahlgaard, Knudsen and Thorup, 2017). Two texts agree in a bin as often as their Jaccard index
// says. The text must have a run.
inline Sketch SketchOf(std::span<const Word> words) {
  constexpr uint64_t kEmpty = ~uint64_t{0};
  Sketch sketch;
  sketch.fill(kEmpty);
  const auto throw_into_bin = [&sketch](uint64_t hash, uint64_t round) {
    uint64_t& bin = sketch[hash % kBins];
    bin = std::min(bin, round << 48 | hash >> 16);
  };
  ForEachRun<kRunWords>(words, [&](uint64_t run) { throw_into_bin(run, 0); });
  size_t filled = 0;  // The bins before this one are not empty.
  for (uint64_t round = 1;; ++round) {
    while (filled < kBins && sketch[filled] != kEmpty) ++filled;
    if (filled == kBins) return sketch;
    ForEachRun<kRunWords>(
        words, [&](uint64_t run) { throw_into_bin(Scrambled(run + round * kGoldenRatio), round); });
  }
}

// Writes a key for each band of `band_bins` bins, for each text. A text with no run gets zeros.
inline void BandKeys(std::span<const Word> words, std::span<const int64_t> starts, size_t band_bins,
                     std::span<uint64_t> keys) {
  WordFinder::CheckStarts(starts, words.size());
  if (band_bins == 0 || keys.size() != (starts.size() - 1) * (kBins / band_bins)) {
    throw std::invalid_argument("each text needs a key for each band");
  }
  const size_t bands = kBins / band_bins;
  std::ranges::fill(keys, 0);
  for (size_t text = 0; text + 1 < starts.size(); ++text) {
    const auto own = words.subspan(starts[text], starts[text + 1] - starts[text]);
    if (own.size() < kRunWords) continue;
    const Sketch sketch = SketchOf(own);
    for (size_t band = 0; band < bands; ++band) {
      uint64_t key = band;
      for (size_t at = 0; at < band_bins; ++at)
        key = Scrambled(key + sketch[band * band_bins + at]);
      keys[text * bands + band] = key;
    }
  }
}

// How many distinct runs two texts share, and how many they have together.
inline std::pair<size_t, size_t> CountRuns(std::span<const Word> one, std::span<const Word> other) {
  // A hash table, in which the two lowest bits of a run say which texts have it.
  constexpr uint64_t kInBoth = 3;
  const size_t most = one.size() + other.size();
  std::vector<uint64_t> slots(most + most / 2 + 1);
  if (slots.size() >> 32) throw std::length_error("the texts have too many words to compare");
  size_t shared = 0, together = 0;
  const auto add = [&](uint64_t run, uint64_t text) {
    size_t at = (run >> 32) * slots.size() >> 32;
    while (slots[at] && (slots[at] | kInBoth) != (run | kInBoth)) {
      if (++at == slots.size()) at = 0;
    }
    together += slots[at] == 0;
    shared += (slots[at] & kInBoth) == (kInBoth ^ text);
    slots[at] |= (run & ~kInBoth) | text;
  };
  ForEachRun<kRunWords>(one, [&](uint64_t run) { add(run, 1); });
  ForEachRun<kRunWords>(other, [&](uint64_t run) { add(run, 2); });
  return {shared, together};
}

}  // namespace tokshard
