// What one row may cost. Both limits follow from sizes alone, never from what earlier rows left in
// a buffer, so a row that passes once always passes.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "text/piece.h"

namespace tokshard {

class RowLimits {
 public:
  explicit RowLimits(size_t most_held) : most_held_(most_held) {}

  void Reset(size_t row_size) {
    growth_left_ = 64 * row_size + (size_t{1} << 20);
    if (held_ > 0) held_by_buffer_.clear();
    held_ = 0;
  }

  // Rewrites may lengthen a row only so far. That stops a tokenizer whose rules multiply text.
  void CheckGrowth(size_t bytes) const {
    if (bytes > growth_left_ && !paused_) {
      throw RowFailure("the tokenizer's rules make the text over 64 times as long");
    }
  }
  void SpendGrowth(size_t bytes) {
    CheckGrowth(bytes);
    if (!paused_) growth_left_ -= bytes;
  }

  // Says that a buffer whose size follows the text needs `bytes`. The most that each has needed
  // for this row must add up to less than the limit. Small buffers are not counted.
  void Hold(const void* buffer, size_t bytes) {
    if (bytes > kSmall) [[unlikely]] {
      HoldLarge(buffer, bytes);
    }
  }

  // For a vector that grows by single items. It is counted now and then, which is close enough.
  // Rounding up makes it reach the limit before it doubles, since doubling takes a copy.
  template <typename T>
  void Hold(const std::vector<T>& items) {
    if (items.size() % (1 << 14) == 0) Hold(&items, items.size() * std::bit_ceil(sizeof(T)));
  }

  static constexpr size_t kSmall = 1 << 16;

  // While one of these lives, nothing is counted. It is for short texts of other rows, whose growth
  // the compiler has bounded.
  class Pause {
   public:
    explicit Pause(RowLimits& limits) : limits_(limits) { limits_.paused_ = true; }
    Pause(const Pause&) = delete;
    ~Pause() { limits_.paused_ = false; }

   private:
    RowLimits& limits_;
  };

 private:
  [[gnu::noinline]] void HoldLarge(const void* buffer, size_t bytes) {
    if (paused_) return;
    size_t& most = held_by_buffer_[buffer];
    held_ += std::max(most, bytes) - most;
    most = std::max(most, bytes);
    if (held_ >= most_held_) {
      throw RowFailure(
          "the text, or one unbroken word in it, is too long for this tokenizer: it needs over " +
          std::to_string(most_held_ >> 20) + " MiB of working memory, the limit");
    }
  }

  size_t most_held_;
  size_t growth_left_ = 0;
  size_t held_ = 0;
  bool paused_ = false;
  std::unordered_map<const void*, size_t> held_by_buffer_;
};

}  // namespace tokshard
