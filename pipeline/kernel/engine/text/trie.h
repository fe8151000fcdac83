// A byte trie kept in one hash table. A node's slot follows from a hash of the path to it, not
// from its parent's slot, so the loads of a walk do not wait for each other.
#pragma once

#include <optional>

#include "text/tables.h"

namespace tokshard {

class Trie {
 public:
  static constexpr uint32_t kNoKey = 0xFFFFFF;

  struct Node {
    uint64_t hash = 0;
    uint32_t slot = kRoot;
    uint32_t key = kNoKey;  // The index of the key that ends here.
  };

  // Of equal keys, the last wins.
  explicit Trie(const Strings& keys);

  // Moves to a child, if there is one.
  bool Step(Node& node, char byte) const {
    const uint64_t hash = Extend(node.hash, byte);
    const uint32_t slot = Probe(hash, node.slot, byte);
    if (slots_[slot].parent == kFree) return false;
    node = {hash, slot, slots_[slot].label_and_key >> 8};
    return true;
  }

  std::optional<Node> Walk(Text text) const {
    Node node = root_;
    for (char byte : text) {
      if (!Step(node, byte)) return std::nullopt;
    }
    return node;
  }

  uint32_t Find(Text text) const { return Walk(text).value_or(Node{}).key; }

  struct Match {
    uint32_t key;
    const char* end;
  };

  // The longest key that is not empty and continues `node` with the text at p, or kNoKey.
  Match Longest(Node node, const char* p, const char* end) const {
    Match match{kNoKey, p};
    while (p < end && Step(node, *p++)) {
      if (node.key != kNoKey) match = {node.key, p};
    }
    return match;
  }

  Node root() const { return root_; }

 private:
  static constexpr uint32_t kFree = 0xFFFFFFFF, kRoot = 0xFFFFFFFE;

  struct Slot {
    uint32_t parent = kFree;
    uint32_t label_and_key = 0;
  };

  static uint64_t Extend(uint64_t hash, char byte) {
    return (std::rotl(hash, 23) + Byte(byte) + 1) * 0x9E3779B97F4A7C15;
  }

  // The child's slot, or the free slot where it belongs.
  uint32_t Probe(uint64_t hash, uint32_t parent, char byte) const {
    for (uint32_t i = static_cast<uint32_t>(hash >> 32) & mask_;; i = (i + 1) & mask_) {
      const Slot slot = slots_[i];
      if (slot.parent == kFree) return i;
      if (slot.parent == parent && (slot.label_and_key & 0xFF) == Byte(byte)) return i;
    }
  }

  bool TryBuild(const Strings& keys, size_t size);

  std::vector<Slot> slots_;
  uint32_t mask_ = 0;
  Node root_;
};

}  // namespace tokshard
