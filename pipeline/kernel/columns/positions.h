// Encodes the `position_ids` of packed rows from their lengths alone, into the bytes that
// EncodeDeltas would make of the values. Each sequence counts up from 0, and padding is all 0.
#pragma once

#include <numeric>
#include <optional>
#include <stdexcept>

#include "delta.h"

namespace tokshard {

class PositionEncoder {
 public:
  explicit PositionEncoder(size_t value_count) : out_(StartDeltas(value_count)) {
    out_.SignedVarint(0);
    for (const uint32_t step : {0, 1}) {
      deltas_.fill(step);
      for (size_t i = 0; i < kUniformBlocks; ++i) WriteBlock(deltas_, kBlock, uniform_[step]);
    }
  }

  // Adds values that start at 0 and climb by `step`, which is 0 or 1.
  void AddRun(size_t length, uint32_t step) {
    if (length == 0) return;
    if (previous_) deltas_[count_++] = 0 - *previous_;
    size_t left = length - 1;
    previous_ = static_cast<uint32_t>(step * left);
    if (count_ + left >= kBlock) {
      std::fill(deltas_.begin() + count_, deltas_.end(), step);
      WriteBlock(deltas_, kBlock, out_);
      left -= kBlock - std::exchange(count_, 0);
      const std::span<const uint8_t> uniform = uniform_[step].view();
      while (const size_t blocks = std::min(left / kBlock, kUniformBlocks)) {
        out_.Append(uniform.first(blocks * (uniform.size() / kUniformBlocks)));
        left -= blocks * kBlock;
      }
    }
    std::fill_n(deltas_.begin() + count_, left, step);
    count_ += left;
  }

  PageBytes Finish() && {
    if (count_ > 0) WriteBlock(deltas_, count_, out_);
    return std::move(out_);
  }

 private:
  static constexpr size_t kUniformBlocks = 16;

  PageBytes out_;
  // Most blocks lie within one run. For each step, this has kUniformBlocks of them, ready to copy.
  std::array<PageBytes, 2> uniform_;
  Block deltas_;
  size_t count_ = 0;  // Of the deltas that wait for their block to be full.
  std::optional<uint32_t> previous_;
};

// Row i holds the next sequence_counts[i] sequences, and then padding up to row_lengths[i].
inline PageBytes EncodePositions(std::span<const int32_t> row_lengths,
                                 std::span<const int32_t> sequence_counts,
                                 std::span<const int32_t> sequence_lengths) {
  const auto require = [](bool condition) {
    if (!condition) throw std::invalid_argument("the sequences do not fit their rows");
  };
  require(row_lengths.size() == sequence_counts.size());
  require(std::ranges::all_of(row_lengths, [](int32_t length) { return length >= 0; }));
  PositionEncoder encoder(std::accumulate(row_lengths.begin(), row_lengths.end(), size_t{0}));
  for (size_t row = 0; row < row_lengths.size(); ++row) {
    const auto count = static_cast<size_t>(sequence_counts[row]);
    require(count <= sequence_lengths.size());
    int32_t padding = row_lengths[row];
    for (const int32_t length : sequence_lengths.first(count)) {
      require(length >= 0 && length <= padding);
      encoder.AddRun(length, 1);
      padding -= length;
    }
    encoder.AddRun(padding, 0);
    sequence_lengths = sequence_lengths.subspan(count);
  }
  return std::move(encoder).Finish();
}

}  // namespace tokshard
