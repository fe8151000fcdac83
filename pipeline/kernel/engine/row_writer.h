// Ends each row once its tokens are written: finishes its offsets, adds its suffix, and opens the
// next row.
#pragma once

#include <optional>
#include <utility>

#include "operations/added_tokens.h"

namespace tokshard {

// The post-processors' offset trimming.
struct Trimming {
  std::vector<bool> keeps_first_space;  // `add_prefix_space` of each post-processor that trims.
  std::vector<Margins> margins;         // By id.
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
  std::vector<std::pair<int64_t, int32_t>> spelled;  // See PlainText.
};

class RowWriter {
 public:
  RowWriter(Trimming trimming, TokenBuffer& out) : trimming_(std::move(trimming)), out_(out) {}

  // The arguments must live until the last row has ended.
  void Begin(std::span<const Text> rows, const Request& request, Result& result);

  // Marks the current row as one that cannot be tokenized. The first reason is kept.
  void Fail(const char* reason) {
    if (!failure_) failure_ = reason;
  }
  const std::optional<std::string>& failure() const { return failure_; }

  void EndRow() {
    if (failure_ || adjusts_) Adjust();
    result_->dropped[row_] = static_cast<int32_t>(std::exchange(out_.dropped, 0));
    if (!request_->suffix.empty()) AddFixed(request_->suffix);
    result_->starts[++row_] = static_cast<int64_t>(out_.size);
    OpenRow();
  }

 private:
  void OpenRow() {
    if (!out_.with_offsets) out_.offsets_from = out_.size;
    if (!request_->prefix.empty() && row_ < rows_.size()) AddFixed(request_->prefix);
  }
  void AddFixed(std::span<const int32_t> ids);
  void Adjust();
  void Trim(size_t from, Span* opening);
  Span Trimmed(Span span, Margins margins, size_t first_for) const;
  void ToBytes(Text row, std::span<Span> spans);

  Trimming trimming_;
  TokenBuffer& out_;
  std::span<const Text> rows_;
  const Request* request_ = nullptr;
  Result* result_ = nullptr;
  bool adjusts_ = false;  // Whether the offsets need more than the pipeline gives them.
  size_t row_ = 0;
  std::optional<std::string> failure_;
  std::vector<int32_t> byte_of_char_;
};

}  // namespace tokshard
