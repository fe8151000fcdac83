// Parquet's RLE_DICTIONARY. Token ids are small numbers, so a plain table stands in for the hash
// table that a general writer needs.
#pragma once

#include <unordered_map>

#include "page_bytes.h"

namespace tokshard {

// The dictionary of one column chunk. It grows as the chunk's pages are encoded.
class Dictionary {
 public:
  // Ids are bit-packed, except for long runs such as padding.
  PageBytes EncodeIds(const Stretches<int32_t>& ids);
  // Masks and type ids are nothing but runs.
  PageBytes EncodeRuns(const Stretches<int8_t>& values);

  // The values met so far, in the order of their indices.
  std::span<const int32_t> values() const { return values_; }

 private:
  uint32_t IndexOf(int32_t value);
  int IndexWidth() const;

  std::vector<int32_t> values_;
  std::vector<uint32_t> table_;                     // By value: its index, or kAbsent.
  std::unordered_map<int32_t, uint32_t> outliers_;  // Values too large for the table.
  std::vector<uint32_t> indices_;                   // The page at hand, kept to reuse its memory.
};

}  // namespace tokshard
