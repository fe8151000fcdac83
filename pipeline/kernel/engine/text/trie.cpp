#include "text/trie.h"

#include <deque>
#include <numeric>

namespace tokshard {
namespace {

// Finds each node a base that is its own, and at which its children's positions are free.
class Packer {
 public:
  size_t size() const { return taken_.size(); }

  uint32_t Place(std::span<const uint8_t> labels) {
    // Gaps far behind the end are given up, which bounds the search.
    constexpr size_t kReach = 384;
    while (first_free_ < size() && (taken_[first_free_] || first_free_ + kReach < size())) {
      ++first_free_;
    }
    for (size_t base = std::max<size_t>(first_free_, labels[0] + 1) - labels[0];; ++base) {
      if (base + 256 > size()) {
        Require(base + 256 < Trie::kNoValue, "the tokens are too long");
        taken_.resize(base + 256);
        is_base_.resize(base + 256);
      }
      auto is_taken = [&](uint8_t label) { return taken_[base + label]; };
      if (is_base_[base] || std::any_of(labels.begin(), labels.end(), is_taken)) continue;
      is_base_[base] = true;
      for (uint8_t label : labels) taken_[base + label] = true;
      return static_cast<uint32_t>(base);
    }
  }

 private:
  // Base 0 is never given out: it is that of the nodes with no children.
  std::vector<uint8_t> taken_ = std::vector<uint8_t>(256), is_base_ = taken_;
  size_t first_free_ = 1;
};

}  // namespace

Trie::Built Trie::Build(const Strings& keys, std::span<const uint32_t> values, bool full_root) {
  Require(keys.size() == values.size(), "keys and values differ in number");
  std::vector<uint32_t> sorted(keys.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::stable_sort(sorted.begin(), sorted.end(), [&](auto a, auto b) { return keys[a] < keys[b]; });

  // A node, and the keys that start with the `depth` bytes which lead to it.
  struct Subtree {
    uint32_t node;
    size_t depth, begin, end;
  };
  Built built{std::vector<Node>(256), {}};
  Packer packer;
  std::vector<uint8_t> labels;
  for (std::deque<Subtree> waiting = {{0, 0, 0, sorted.size()}}; !waiting.empty();
       waiting.pop_front()) {
    const Subtree tree = waiting.front();
    size_t at = tree.begin;
    for (; at < tree.end && keys[sorted[at]].size() == tree.depth; ++at) {
      built.nodes[tree.node].set_value(values[sorted[at]]);
    }
    auto label_of = [&](size_t index) { return Byte(keys[sorted[index]][tree.depth]); };
    labels.resize(full_root && tree.node == 0 ? 0xFF : 0);
    std::iota(labels.begin(), labels.end(), 0);
    for (size_t i = at; i < tree.end; ++i) {
      if (labels.empty() || label_of(i) > labels.back()) labels.push_back(label_of(i));
    }
    if (labels.empty()) continue;
    const uint32_t base = built.nodes[tree.node].base = packer.Place(labels);
    built.nodes.resize(packer.size());
    for (uint8_t label : labels) {
      const size_t begin = at;
      while (at < tree.end && label_of(at) == label) ++at;
      built.nodes[base + label].value_and_label = kNoValue << 8 | label;
      built.edges.emplace_back(tree.node, base + label);
      waiting.push_back({base + label, tree.depth + 1, begin, at});
    }
  }
  return built;
}

Trie::Trie(std::span<const std::byte> nodes, size_t value_limit)
    : nodes_(nodes), size_(nodes.size() / sizeof(Node)) {
  bool sound = size_ > 0;
  for (const Node& node : std::span(nodes_.data(), size_)) {
    sound &= (size_t{node.base} + 256 <= size_) &
             ((node.value() < value_limit) | (node.value() == kNoValue));
  }
  Require(sound, "a trie is out of range");
}

}  // namespace tokshard
