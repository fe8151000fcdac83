#include "text/trie.h"

namespace tokshard {

Trie::Trie(const Strings& keys) {
  Require(keys.size() < kNoKey, "too many tokens");
  // Real vocabularies have two or three nodes a key.
  for (size_t size = std::bit_ceil(5 * keys.size() + 64); !TryBuild(keys, size); size *= 2) {
    Require(size < size_t{1} << 28, "the tokens are too long");
  }
}

bool Trie::TryBuild(const Strings& keys, size_t size) {
  slots_.assign(size, Slot{});
  mask_ = static_cast<uint32_t>(size - 1);
  size_t nodes = 0;
  for (uint32_t key = 0; key < keys.size(); ++key) {
    uint64_t hash = 0;
    uint32_t slot = kRoot;
    for (char byte : keys[key]) {
      const uint32_t parent = slot;
      hash = Extend(hash, byte);
      slot = Probe(hash, parent, byte);
      if (slots_[slot].parent != kFree) continue;
      if (++nodes > size / 2) return false;
      slots_[slot] = {parent, kNoKey << 8 | Byte(byte)};
    }
    if (slot == kRoot) {
      root_.key = key;
    } else {
      slots_[slot].label_and_key = key << 8 | (slots_[slot].label_and_key & 0xFF);
    }
  }
  return true;
}

}  // namespace tokshard
