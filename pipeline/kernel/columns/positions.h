// Encodes the `position_ids` of packed rows as DELTA_BINARY_PACKED, from their lengths alone. Each
// sequence counts up from 0, and padding is all 0.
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
  }

  // Adds values that start at 0 and climb by `step`, which is 0 or 1.
  void AddRun(size_t length, uint32_t step) {
    if (length == 0) return;
    if (previous_) {
      deltas_[count_++] = 0 - *previous_;
      largest_drop_ = std::max(largest_drop_, *previous_);
    }
    size_t left = length - 1;
    previous_ = static_cast<uint32_t>(step * left);
    if (count_ + left >= kBlock) {
      left -= kBlock - count_;
      AddSteps(kBlock - count_, step);
      WriteWaitingDeltas();
      WriteBlocksOfSteps(left / kBlock, step);
      left %= kBlock;
    }
    AddSteps(left, step);
  }

  PageBytes Finish() && {
    if (count_ > 0) WriteWaitingDeltas();
    return std::move(out_);
  }

 private:
  void AddSteps(size_t count, uint32_t step) {
    std::fill_n(deltas_.begin() + count_, count, step);
    count_ += count;
  }

  // Whole blocks of equal deltas. Each is only its base, as a signed varint, and a width of 0 for
  // each miniblock.
  void WriteBlocksOfSteps(size_t count, uint32_t step) {
    const std::array<uint8_t, 1 + kMiniblocks> block{static_cast<uint8_t>(2 * step)};
    uint8_t* next = out_.Extend(count * block.size());
    for (size_t i = 0; i < count; ++i) next = std::ranges::copy(block, next).out;
  }

  // The width is whole bytes. Those are quicker to pack, and zstd finds their repeats more easily.
  void WriteWaitingDeltas() {
    const auto width = static_cast<uint8_t>((std::bit_width(largest_drop_ + 1) + 7) / 8 * 8);
    out_.SignedVarint(-static_cast<int32_t>(largest_drop_));
    const size_t miniblocks = (count_ + kPackedAtOnce - 1) / kPackedAtOnce;
    for (size_t i = 0; i < kMiniblocks; ++i) out_.Byte(i < miniblocks ? width : 0);
    for (const uint32_t drop = largest_drop_; uint32_t& delta : deltas_) delta += drop;
    std::fill(deltas_.begin() + count_, deltas_.end(), 0);
    out_.Pack(std::span(deltas_).first(miniblocks * kPackedAtOnce), width);
    count_ = largest_drop_ = 0;
  }

  PageBytes out_;
  Block deltas_{};
  size_t count_ = 0;           // Of the deltas that wait for their block to be full.
  uint32_t largest_drop_ = 0;  // Among those, from the end of a sequence to the start of the next.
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
