// Lists the word of a chunk that is one opening character and a run of ordinary ones, without
// taking it through the operations. engine/compiler/bare_words.py says why that is right.
#pragma once

#include "pipeline.h"

namespace tokshard {

class BareWords {
 public:
  // `special_bytes` flags each byte that may start a character which is not ordinary. A flag of
  // kNoOpening says that the proof does not cover a chunk which that character opens.
  BareWords(Pipeline& pipeline, size_t level, std::span<const uint8_t> special_bytes, bool vector);

  // Returns false, having done nothing, for any other chunk.
  bool Add(Text chunk, WordList& words) const {
    const Opening& opening = openings_[Byte(chunk[0])];
    if (!opening.is_known) return false;
    const Text run = chunk.substr(opening.size);
    return !run.empty() && special_.Find(run.data(), End(run)) == End(run) &&
           words.Add(opening.head, run, opening.size);
  }

 private:
  static constexpr uint8_t kNoOpening = 2;

  struct Opening {
    bool is_known = false;  // Whether the operations make one word of it and a run.
    uint8_t size = 0;       // 0 if the chunk starts with its run.
    WordList::Head head;    // What that word has before the run.
  };

  ByteSet special_;
  std::array<Opening, 256> openings_{};  // By a chunk's first byte.
};

}  // namespace tokshard
