// A byte trie as a double array (Aoe, 1989): the child of a node for byte b is at its `base` + b,
// if the node there has the label b. No two nodes share a base, so the label proves the parent.
// Building one is slow, so the compiler does it, and a program holds the finished array.
#pragma once

#include "text/buffer.h"
#include "text/tables.h"

namespace tokshard {

class Trie {
 public:
  static constexpr uint32_t kNoValue = 0xFFFFFF;

  // The root is node 0. An unused node has the label 0xFF, which UTF-8 never has.
  struct Node {
    uint32_t base = 0;
    uint32_t value_and_label = kNoValue << 8 | 0xFF;

    uint8_t label() const { return static_cast<uint8_t>(value_and_label); }
    uint32_t value() const { return value_and_label >> 8; }
    void set_value(uint32_t value) { value_and_label = value << 8 | label(); }
  };

  struct Built {
    std::vector<Node> nodes;
    // Each node but the root, after its parent's number, with the shallowest first.
    std::vector<std::pair<uint32_t, uint32_t>> edges;
  };

  // Of equal keys, the last wins. With `full_root`, the root has a child for every byte.
  static Built Build(const Strings& keys, std::span<const uint32_t> values, bool full_root);

  // Every value must be below `value_limit`, or kNoValue.
  Trie(std::span<const std::byte> nodes, size_t value_limit);

  size_t size() const { return size_; }
  const Node* nodes() const { return nodes_.data(); }
  const Node* root() const { return nodes(); }

  // Null if there is none.
  const Node* Child(const Node* node, char byte) const {
    const Node* const child = nodes() + node->base + Byte(byte);
    return child->label() == Byte(byte) ? child : nullptr;
  }

  const Node* Walk(Text text) const {
    const Node* node = root();
    for (size_t i = 0; node && i < text.size(); ++i) node = Child(node, text[i]);
    return node;
  }

  uint32_t Find(Text text) const {
    const Node* const node = Walk(text);
    return node ? node->value() : kNoValue;
  }

  struct Match {
    uint32_t value;
    const char* end;
  };

  // The longest key that continues `node` with some of the text at p, or kNoValue.
  Match Longest(const Node* node, const char* p, const char* end) const {
    Match match{kNoValue, p};
    while (p < end && (node = Child(node, *p++))) {
      const bool is_key = node->value() != kNoValue;
      match = {is_key ? node->value() : match.value, is_key ? p : match.end};
    }
    return match;
  }

 private:
  Buffer<Node> nodes_;
  size_t size_;
};

}  // namespace tokshard
