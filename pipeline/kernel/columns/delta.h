// Parquet's DELTA_BINARY_PACKED, for values that climb in small steps: offsets and positions.
#pragma once

#include "page_bytes.h"

namespace tokshard {

PageBytes EncodeDeltas(const Stretches<int32_t>& values);

}  // namespace tokshard
