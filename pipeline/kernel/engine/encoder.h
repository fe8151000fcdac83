// Encodes a batch: checks each row, and chooses its path.
#pragma once

#include "fast/shortcut.h"

namespace tokshard {

inline constexpr size_t kLongestRow = size_t{256} << 20;

// The levels at which the fast layer takes over. A chunk may hold several words, so for word ids it
// takes one word at a time.
struct ShortcutPlan {
  Cuts cuts;
  std::vector<uint8_t> special_bytes;  // For BareWords, at the cut level.
  size_t cut_level;
  size_t word_level;
  bool cacheable;  // If not, the fast layer is off.
};

// Tests turn the fast layers off, to show that they change nothing.
struct Switches {
  bool cache;  // Off, so are word lists: the model takes each word alone.
  bool cuts;   // Off, so are bare words and the fused normalizer.
  bool vector;
  size_t working_bytes;  // The limit for a row.
};

class Encoder {
 public:
  Encoder(Components components, ShortcutPlan plan, Trimming trimming, Switches switches);

  // The rows lie in `data`.
  void Encode(std::span<const Text> rows, Text data, const Request& request, Result& result);

 private:
  bool IsInert(Text row, Text data);
  void EncodeRow(Text row, Text data, const Request& request, const PlainText& plain,
                 Shortcut* shortcut);

  TokenBuffer out_;
  Pipeline pipeline_;
  RowWriter writer_;
  std::optional<Shortcut> by_chunk_;
  std::optional<Shortcut> by_word_;
  bool cuts_within_words_;  // If so, `by_chunk_` can give word ids too.
  bool vector_;
  std::string padded_;

  // A row with none of these bytes is *inert*: it is ASCII, has no added token, and is normal.
  ByteSet active_bytes_;
  Text inert_;  // The stretch of the batch that was last found to have none.
};

}  // namespace tokshard
