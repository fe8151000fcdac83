// Finds the texts that hold half of some passage's runs of eight words.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

#include "words.h"

namespace tokshard {

class PassageIndex {
 public:
  // Passage i has the words from starts[i] to starts[i + 1].
  PassageIndex(std::span<const Word> words, std::span<const int64_t> starts) {
    WordFinder::CheckStarts(starts, words.size());
    entries_.reserve(words.size());
    for (uint32_t passage = 0; passage + 1 < starts.size(); ++passage) {
      const auto own = words.subspan(starts[passage], starts[passage + 1] - starts[passage]);
      runs_.clear();
      ForEachKey(own, [&](uint64_t key) { runs_.push_back(key); });
      KeepDistinct(runs_);
      for (const uint64_t key : runs_) entries_.push_back({key, passage});
      run_counts_.push_back(static_cast<uint32_t>(runs_.size()));
    }
    std::ranges::sort(entries_, {}, &Entry::key);
    filter_.resize(std::bit_ceil(entries_.size() / 4 + 1));
    for (const Entry& entry : entries_) FilterWord(entry.key) |= FilterBits(entry.key);
    hits_.resize(run_counts_.size());
  }

  // For each text, writes the passage of which it holds the largest share, and that share. Of
  // equal shares the first passage's counts. If no share reaches a half, the passage is -1.
  void Find(std::span<const Word> words, std::span<const int64_t> starts,
            std::span<int64_t> passages, std::span<double> shares) {
    WordFinder::CheckStarts(starts, words.size());
    if (passages.size() + 1 != starts.size() || shares.size() != passages.size()) {
      throw std::invalid_argument("each text needs a passage and a share");
    }
    for (size_t text = 0; text < passages.size(); ++text) {
      CountHits(words.subspan(starts[text], starts[text + 1] - starts[text]));
      passages[text] = -1;
      shares[text] = 0;
      for (const uint32_t passage : hit_passages_) {
        const double share = static_cast<double>(hits_[passage]) / run_counts_[passage];
        const bool is_best =
            share > shares[text] || (share == shares[text] && passage < passages[text]);
        if (share >= 0.5 && is_best) {
          passages[text] = passage;
          shares[text] = share;
        }
        hits_[passage] = 0;
      }
    }
  }

 private:
  static constexpr size_t kPassageRunWords = 8;

  struct Entry {
    uint64_t key;
    uint32_t passage;
  };

  // A text that is too short for a run has one key for all its words. So a short passage is found
  // only in a text that is nothing else.
  template <typename Take>
  static void ForEachKey(std::span<const Word> words, Take take) {
    ForEachRun<kPassageRunWords>(words, take);
    if (words.empty() || words.size() >= kPassageRunWords) return;
    uint64_t key = words.size();
    for (const Word word : words) key = Scrambled(key * kGoldenRatio + word);
    take(key);
  }

  static void KeepDistinct(std::vector<uint64_t>& keys) {
    std::ranges::sort(keys);
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  }

  // A Bloom filter spares almost every run of a clean text the search among the entries.
  uint64_t& FilterWord(uint64_t key) { return filter_[(key >> 18) & (filter_.size() - 1)]; }
  static uint64_t FilterBits(uint64_t key) {
    constexpr uint64_t kOne = 1;
    return kOne << (key & 63) | kOne << (key >> 6 & 63) | kOne << (key >> 12 & 63);
  }

  void CountHits(std::span<const Word> words) {
    runs_.clear();
    hit_passages_.clear();
    ForEachKey(words, [&](uint64_t key) {
      if ((FilterWord(key) & FilterBits(key)) == FilterBits(key)) runs_.push_back(key);
    });
    KeepDistinct(runs_);
    for (const uint64_t key : runs_) {
      for (const Entry& entry : std::ranges::equal_range(entries_, key, {}, &Entry::key)) {
        if (hits_[entry.passage]++ == 0) hit_passages_.push_back(entry.passage);
      }
    }
  }

  std::vector<Entry> entries_;
  std::vector<uint32_t> run_counts_;  // of each passage, without repeats
  std::vector<uint64_t> filter_;
  // For the text at hand:
  std::vector<uint64_t> runs_;
  std::vector<uint32_t> hits_, hit_passages_;
};

}  // namespace tokshard
