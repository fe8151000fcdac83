// Makes records for a tile's *misses*: the chunks that are new to the cache.
//
// The misses go through the remaining operations one by one, but the model takes all their words
// together. A chunk with a word that it declines takes the general path.
#pragma once

#include <array>

#include "fast/bare_words.h"
#include "fast/chunk_cache.h"

namespace tokshard {

class Misses {
 public:
  // The chunks have reached `level`. The general path uses the end of `out` as working space.
  Misses(Pipeline& pipeline, size_t level, BareWords bare_words, TokenBuffer& out)
      : pipeline_(pipeline), level_(level), bare_words_(std::move(bare_words)), out_(out) {}

  // Sets the address of each chunk in `unfound`, which is 0 for one that cannot be cached.
  void Resolve(Tile& tile, std::span<uint16_t> unfound, ChunkCache& cache);

 private:
  struct Miss {
    Miss(Text text, uint32_t hash) : text(text), hash(hash) {}

    Text text;
    uint32_t hash;
    uint32_t words_end = 0;  // In the word list.
    uint32_t address = 0;
    bool listed = true;  // Whether all its words are in the word list.
  };

  void RememberAll(ChunkCache& cache);
  bool ListWords(Miss& miss);
  void RememberListed(std::span<Miss> misses, ChunkCache& cache);
  uint32_t RememberAlone(const Miss& miss, ChunkCache& cache);

  Pipeline& pipeline_;
  size_t level_;
  BareWords bare_words_;
  TokenBuffer& out_;
  std::vector<Miss> misses_;
  std::array<uint16_t, 2048> miss_by_hash_{};  // A guess, to be checked: it is never cleared.
  WordList words_;
  WordTokens tokens_;
};

}  // namespace tokshard
