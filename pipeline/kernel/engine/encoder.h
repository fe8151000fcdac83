// Encodes a result: checks each row, runs the pipeline on it, and finishes its offsets.
#pragma once

#include "fast/shortcut.h"

namespace tokshard {

inline constexpr size_t kLongestRow = size_t{256} << 20;

// The post-processors' offset trimming.
struct Trimming {
  std::vector<bool> keeps_first_space;  // `add_prefix_space` of each post-processor that trims.
  std::vector<Margins> margins;         // By id.
};

// The levels at which the fast layer takes over. With word ids it takes one word at a time.
struct ShortcutPlan {
  Cuts cuts;
  size_t cut_level;
  size_t word_level;
  bool cacheable;  // If not, the fast layer is off.
};

// Tests turn the fast layers off, to show that they change nothing.
struct Switches {
  bool cache;
  bool cuts;  // Off, the normalizer is not fused either.
  bool vector;
  size_t working_bytes;  // The limit for a row.
};

// As in engine/tokens.py.
struct Request {
  enum Unit { kNone, kChars, kBytes } offsets;
  bool word_ids;
  bool opening_offsets;
  size_t wrapped_after;
  PlainText plain;
  std::vector<int32_t> prefix;
  std::vector<int32_t> suffix;
};

struct Result {
  TokenBuffer tokens;  // The caller may reserve room in its buffers.
  Buffer<Span> opening_offsets;
  std::vector<int64_t> starts;
  std::vector<int32_t> dropped;
  std::vector<std::pair<size_t, std::string>> failures;
};

class Encoder {
 public:
  Encoder(Components components, ShortcutPlan plan, Trimming trimming, Switches switches);

  // The rows lie in `data`.
  void Encode(std::span<const Text> rows, Text data, const Request& request, Result& result);

 private:
  void EncodeRow(size_t index, Text row, Text data, const Request& request, Buffer<Span>& opening);
  void AddFixed(std::span<const int32_t> ids);
  void Trim(size_t from, Span* opening, size_t wrapped_after);
  Span Trimmed(Span span, Margins margins, size_t first_for) const;
  void ToBytes(Text row, std::span<Span> spans);

  TokenBuffer out_;
  Pipeline pipeline_;
  std::optional<Shortcut> by_chunk_;
  std::optional<Shortcut> by_word_;
  Trimming trimming_;
  bool vector_;
  std::string padded_;
  std::vector<int32_t> byte_of_char_;
};

}  // namespace tokshard
