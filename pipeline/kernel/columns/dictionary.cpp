#include "dictionary.h"

#include <algorithm>

namespace tokshard {
namespace {

constexpr uint32_t kAbsent = UINT32_MAX;
constexpr uint32_t kTableLimit = 1 << 22;

// Whether the kPackedAtOnce values from `first` on hold nothing but `value`.
template <typename T>
bool IsAll(const T* first, T value) {
  if (first[0] != value || first[kPackedAtOnce - 1] != value) return false;
  T difference = 0;
  for (size_t i = 0; i < kPackedAtOnce; ++i) difference |= first[i] ^ value;
  return difference == 0;
}

// How many of `values`, from the first, equal `value`.
size_t RunLength(std::span<const int8_t> values, int8_t value) {
  const uint64_t eight = static_cast<uint8_t>(value) * 0x0101010101010101u;
  size_t length = 0;
  while (length + kPackedAtOnce <= values.size() && IsAll(&values[length], value)) {
    length += kPackedAtOnce;
  }
  while (length + 8 <= values.size() && std::memcmp(&values[length], &eight, 8) == 0) length += 8;
  while (length < values.size() && values[length] == value) ++length;
  return length;
}

}  // namespace

uint32_t Dictionary::IndexOf(int32_t value) {
  const auto slot = static_cast<uint32_t>(value);
  if (slot < kTableLimit && slot >= table_.size()) table_.resize(std::bit_ceil(slot + 1), kAbsent);
  uint32_t& index =
      slot < kTableLimit ? table_[slot] : outliers_.try_emplace(value, kAbsent).first->second;
  if (index == kAbsent) {
    index = static_cast<uint32_t>(values_.size());
    values_.push_back(value);
  }
  return index;
}

int Dictionary::IndexWidth() const {
  const int width = std::bit_width(std::max<size_t>(values_.size(), 2) - 1);
  // Whole bytes are quicker to pack, and let a codec find repeats: that is worth a few bits.
  return width > 12 ? std::max(width, 16) : width;
}

PageBytes Dictionary::EncodeIds(const Stretches<int32_t>& ids) {
  const size_t count = TotalSize(ids);
  const size_t padded = (count + kPackedAtOnce - 1) / kPackedAtOnce * kPackedAtOnce;
  indices_.resize(padded);
  uint32_t* next = indices_.data();
  std::span<const uint32_t> table = table_;
  // An outlier is slow to look up, and one of them fills half of `labels`.
  int32_t last_id = 0;
  uint32_t last_index = kAbsent;
  for (const auto& stretch : ids) {
#pragma GCC unroll 4
    for (const int32_t id : stretch) {
      const auto slot = static_cast<uint32_t>(id);
      uint32_t index = slot < table.size() ? table[slot] : kAbsent;
      if (index == kAbsent) [[unlikely]] {
        if (id != last_id || last_index == kAbsent) {
          last_id = id;
          last_index = IndexOf(id);
          table = table_;
        }
        index = last_index;
      }
      *next++ = index;
    }
  }
  std::fill_n(next, padded - count, 0);

  PageBytes out;
  const int width = IndexWidth();
  out.Reserve(padded / 8 * (width + 1));
  out.Byte(static_cast<uint8_t>(width));
  for (size_t start = 0, end = 0; start < padded; start = end) {
    while (end < padded && IsAll(&indices_[end], indices_[start])) end += kPackedAtOnce;
    if (end > start) {
      out.RepeatedRun(indices_[start], std::min(end, count) - start, width);
      continue;
    }
    while (end < padded && !IsAll(&indices_[end], indices_[end])) end += kPackedAtOnce;
    const size_t eights = (std::min(end, count) - start + 7) / 8;
    out.PackedRunHeader(eights);
    out.Pack(std::span(indices_).subspan(start, end - start), width);
    out.Trim(((end - start) / 8 - eights) *
             width);  // Only the last values of a page have any excess.
  }
  return out;
}

PageBytes Dictionary::EncodeRuns(const Stretches<int8_t>& values) {
  // A run's index takes one byte at any width up to 8, so the width can be filled in last.
  PageBytes out;
  out.Extend(1);
  int8_t value = 0;
  size_t count = 0;
  const auto end_run = [&] {
    if (count > 0) out.RepeatedRun(IndexOf(value), std::exchange(count, 0), 8);
  };
  for (std::span<const int8_t> rest : values) {
    while (!rest.empty()) {
      if (rest[0] != value) end_run();
      value = rest[0];
      const size_t length = RunLength(rest, value);
      count += length;
      rest = rest.subspan(length);
    }
  }
  end_run();
  out[0] = static_cast<uint8_t>(IndexWidth());
  return out;
}

}  // namespace tokshard
