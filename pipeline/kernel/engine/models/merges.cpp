#include "models/merges.h"

#include <functional>
#include <utility>

namespace tokshard {

std::pair<int32_t, int32_t> Merges::Apply(const MergeTable::View& table,
                                          std::vector<Token>& tokens) {
  const auto count = static_cast<uint32_t>(tokens.size());
  links_.resize(count + 1);
  queue_.clear();
  auto priority_at = [&](uint32_t left) {
    if (left >= count || links_[left].next == count) return MergeTable::kNever;
    return table.Priority(table.Pair(tokens[left].id, tokens[links_[left].next].id));
  };
  auto consider = [&](uint32_t left) {
    const uint64_t priority = priority_at(left);
    if (priority == MergeTable::kNever) return;
    queue_.push_back(priority << 32 | left);
    std::push_heap(queue_.begin(), queue_.end(), std::greater());
  };
  for (uint32_t i = 0; i < count; ++i) {
    links_[i] = {i + 1, i - 1};
    consider(i);
  }

  std::pair<int32_t, int32_t> last(kNoId, kNoId);
  while (!queue_.empty()) {
    const auto at = static_cast<uint32_t>(queue_[0]);
    const uint32_t result = table.Result(static_cast<uint32_t>(queue_[0] >> 32));
    std::pop_heap(queue_.begin(), queue_.end(), std::greater());
    queue_.pop_back();
    // A queued merge is stale if the pair at its position now gives another result.
    const uint32_t priority = priority_at(at);
    if (priority == MergeTable::kNever || table.Result(priority) != result) continue;
    const uint32_t gone = links_[at].next;
    last = {tokens[at].id, tokens[gone].id};
    tokens[at] = Token(static_cast<int32_t>(result), tokens[at].start, tokens[gone].end);
    links_[at].next = std::exchange(links_[gone].next, count);
    links_[links_[at].next].previous = at;
    consider(links_[at].previous);
    consider(at);
  }

  size_t kept = 0;
  for (uint32_t i = 0; i < count; i = links_[i].next) tokens[kept++] = tokens[i];
  tokens.erase(tokens.begin() + kept, tokens.end());
  return last;
}

}  // namespace tokshard
