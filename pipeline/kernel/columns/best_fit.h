// Bin packing: each item goes to the fullest row that still has room for it.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <stdexcept>
#include <vector>

namespace tokshard {

// Places the items in the order given and writes each one's row, numbered as they are opened.
inline void BestFit(std::span<const int64_t> sizes, int64_t capacity, std::span<int64_t> rows) {
  if (sizes.size() != rows.size()) throw std::invalid_argument("each item needs a row");
  std::map<int64_t, std::vector<int64_t>> rows_with_room;
  int64_t opened = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] < 1 || sizes[i] > capacity) throw std::invalid_argument("an item fits no row");
    int64_t room = capacity;
    if (auto fit = rows_with_room.lower_bound(sizes[i]); fit != rows_with_room.end()) {
      room = fit->first;
      rows[i] = fit->second.back();
      fit->second.pop_back();
      if (fit->second.empty()) rows_with_room.erase(fit);
    } else {
      rows[i] = opened++;
    }
    if (room > sizes[i]) rows_with_room[room - sizes[i]].push_back(rows[i]);
  }
}

}  // namespace tokshard
