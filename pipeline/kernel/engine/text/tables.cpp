#include "text/tables.h"

namespace tokshard {

CharTable::CharTable(std::span<const uint32_t> starts, std::span<const uint32_t> values) {
  Require(!starts.empty() && starts.size() == values.size() && starts[0] == 0 &&
              std::is_sorted(starts.begin(), starts.end()),
          "a character table is out of order");
  max_ = *std::max_element(values.begin(), values.end());
  size_t range = 0, shared_range = starts.size();
  auto ends_before = [&](uint32_t c) {
    return range + 1 < starts.size() && starts[range + 1] <= c;
  };
  for (uint32_t first = 0; first < kCodePoints; first += 256) {
    while (ends_before(first)) ++range;
    const bool uniform = !ends_before(first + 255);
    if (uniform && range == shared_range) {
      blocks_.push_back(blocks_.back());
      continue;
    }
    if (uniform) shared_range = range;
    blocks_.push_back(static_cast<uint32_t>(values_.size()));
    for (uint32_t c = first; c < first + 256; ++c) {
      while (ends_before(c)) ++range;
      values_.push_back(values[range]);
    }
  }
}

bool CharTable::AnyStartsWith(uint8_t lead, uint32_t mask) const {
  if (lead >= 0xF0) return lead <= 0xF4;  // Too rare in text to be worth the search.
  const auto [first, count] = CharsStartingWith(lead);
  for (uint32_t c = first; c < first + count; ++c) {
    if ((*this)[c] & mask) return true;
  }
  return false;
}

Strings::Strings(Text data, std::span<const uint32_t> bounds)
    : data_(data), bounds_(bounds.begin(), bounds.end()) {
  Require(!bounds.empty() && bounds.back() == data.size() &&
              std::is_sorted(bounds.begin(), bounds.end()),
          "a string table is out of order");
  Require(ValidPrefix(data) == data.size() &&
              std::none_of(bounds.begin(), bounds.end(),
                           [&](uint32_t at) { return IsContinuation(data_[at]); }),
          "a string table is not UTF-8");
}

}  // namespace tokshard
