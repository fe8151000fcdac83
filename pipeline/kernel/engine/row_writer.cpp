#include "row_writer.h"

#include <tuple>

namespace tokshard {

void RowWriter::Begin(std::span<const Text> rows, const Request& request, Result& result) {
  rows_ = rows;
  request_ = &request;
  result_ = &result;
  row_ = 0;
  failure_.reset();
  out_.with_words = request.word_ids;
  out_.with_offsets = request.offsets != Request::kNone;
  out_.may_trim = !trimming_.keeps_first_space.empty();
  out_.trims = out_.with_offsets && out_.may_trim;
  adjusts_ = out_.trims || request.opening_offsets || request.offsets == Request::kBytes;
  result.starts.assign(rows.size() + 1, 0);
  result.dropped.resize(rows.size());
  OpenRow();
}

void RowWriter::AddFixed(std::span<const int32_t> ids) {
  const size_t from = out_.size;
  out_.Reserve(ids.size());
  for (int32_t id : ids) out_.Add(id, {0, 0});
  out_.SetWords(from, -1);
  if (!request_->opening_offsets) return;
  result_->opening_offsets.Reserve(out_.size + 1, from);
  std::fill_n(&result_->opening_offsets[from], ids.size(), Span{0, 0});
}

void RowWriter::Adjust() {
  const size_t from = result_->starts[row_] + request_->prefix.size(), count = out_.size - from;
  if (failure_) {
    result_->failures.emplace_back(row_, *std::exchange(failure_, std::nullopt));
    out_.size = from;
    out_.dropped = 0;
    return;
  }
  Span* opening = nullptr;
  if (request_->opening_offsets) {
    result_->opening_offsets.Reserve(out_.size + 1, from);
    opening = result_->opening_offsets.data();
    std::copy_n(out_.offset(from), count, opening + from);
  }
  if (out_.trims) Trim(from, opening);
  if (const Text row = rows_[row_];
      request_->offsets == Request::kBytes && CountChars(row) != row.size()) {
    byte_of_char_.clear();
    byte_of_char_.reserve(row.size());
    for (const char* p = row.data(); p < End(row); p += CharSize(*p)) {
      byte_of_char_.push_back(static_cast<int32_t>(p - row.data()));
    }
    ToBytes(row, {out_.offset(from), count});
    if (opening) ToBytes(row, {opening + from, count});
  }
}

// Takes a token's spaces off its span, once for each post-processor that trims. In " a b", "Ġb" at
// (2, 4) becomes (3, 4). With `add_prefix_space`, a token that opens the text keeps a single space,
// so "Ġa" stays (0, 2). The token opens the text if it starts at 0, or else for the first
// `first_for` post-processors only, since one of them may put a token such as <s> before it.
inline Span RowWriter::Trimmed(Span span, Margins margins, size_t first_for) const {
  for (size_t i = 0; i < trimming_.keeps_first_space.size(); ++i) {
    const bool kept = trimming_.keeps_first_space[i] & (i < first_for || span.start == 0) &
                      (margins.leading == 1);
    span.start = std::min(span.start + (kept ? 0 : margins.leading), span.end);
    if (span.end >= margins.trailing) span.end = std::max(span.end - margins.trailing, span.start);
  }
  return span;
}

void RowWriter::Trim(size_t from, Span* opening) {
  const size_t wrapped_after = request_->wrapped_after;
  for (size_t i = from; i < out_.size; ++i) {
    Margins margins;
    if (const int32_t id = out_.ids[i]; id < 0) {
      std::tie(out_.ids[i], margins) = out_.verbatim[~id];
    } else if (id < std::ssize(trimming_.margins)) {
      margins = trimming_.margins[id];
    }
    if (opening) opening[i] = Trimmed(opening[i], margins, wrapped_after);
    *out_.offset(i) = Trimmed(*out_.offset(i), margins, i == from ? wrapped_after : 0);
  }
}

// An offset past the row's end, which the reference can give, stays as far past it.
void RowWriter::ToBytes(Text row, std::span<Span> spans) {
  const auto chars = static_cast<int32_t>(byte_of_char_.size());
  auto convert = [&](int32_t index) {
    return index < chars ? byte_of_char_[index] : static_cast<int32_t>(row.size()) + index - chars;
  };
  for (Span& span : spans) span = {convert(span.start), convert(span.end)};
}

}  // namespace tokshard
