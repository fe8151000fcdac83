// The repetition and definition levels of a list column with no nulls. A general writer works
// them out value by value; here they follow from the rows' lengths alone.
#pragma once

#include "page_bytes.h"

namespace tokshard {

// Both sections of a version 1 data page, for rows that are lists of values or, if `pairs`,
// lists of two-value lists. Every level of nesting is declared optional, as pyarrow declares it.
PageBytes EncodeLevels(std::span<const int32_t> lengths, bool pairs);

}  // namespace tokshard
