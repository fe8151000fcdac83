#include "encoder.h"

#include <tuple>

namespace tokshard {

Encoder::Encoder(Components components, ShortcutPlan plan, Trimming trimming, Switches switches)
    : pipeline_(std::move(components), switches.working_bytes, out_),
      trimming_(std::move(trimming)),
      vector_(switches.vector) {
  if (!plan.cacheable) return;
  if (switches.cuts)
    by_chunk_.emplace(pipeline_, plan.cut_level, std::move(plan.cuts), switches.cache, vector_,
                      out_);
  if (switches.cache)
    by_word_.emplace(pipeline_, plan.word_level, std::nullopt, true, vector_, out_);
}

void Encoder::Encode(std::span<const Text> rows, Text data, const Request& request,
                     Result& result) {
  out_ = std::move(result.tokens);
  out_.with_words = request.word_ids;
  out_.trims = request.offsets != Request::kNone && !trimming_.keeps_first_space.empty();
  Buffer<Span>& opening = result.opening_offsets;
  auto add_fixed = [&](std::span<const int32_t> ids) {
    AddFixed(ids);
    if (!request.opening_offsets) return;
    opening.Reserve(out_.size + 1, out_.size - ids.size());
    std::fill_n(&opening[out_.size - ids.size()], ids.size(), Span{0, 0});
  };
  result.starts.assign(1, 0);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (request.offsets == Request::kNone) out_.offsets_from = out_.size;
    add_fixed(request.prefix);
    const size_t from = out_.size;
    out_.word = 0;
    out_.dropped = 0;
    out_.verbatim.clear();
    try {
      if (!rows[i].empty()) EncodeRow(i, rows[i], data, request, opening);
    } catch (const RowFailure& failure) {
      result.failures.emplace_back(i, failure.what());
      out_.size = from;
      out_.dropped = 0;
    }
    add_fixed(request.suffix);
    result.starts.push_back(static_cast<int64_t>(out_.size));
    result.dropped.push_back(static_cast<int32_t>(out_.dropped));
  }
  result.tokens = std::move(out_);
}

void Encoder::AddFixed(std::span<const int32_t> ids) {
  out_.Reserve(ids.size());
  for (int32_t id : ids) out_.Add(id, {0, 0});
  out_.SetWords(out_.size - ids.size(), -1);
}

void Encoder::EncodeRow(size_t index, Text row, Text data, const Request& request,
                        Buffer<Span>& opening) {
  if (row.size() > kLongestRow) throw RowFailure("the text is longer than 256 MiB, the limit");
  if (const size_t valid = ValidPrefix(row, vector_); valid < row.size()) {
    throw RowFailure("the text is not valid UTF-8 (at byte " + std::to_string(valid) + ")");
  }
  if (static_cast<size_t>(End(data) - End(row)) < kPadding) {
    padded_.assign(row).append(kPadding, '\0');
    row = {padded_.data(), row.size()};
  }
  const size_t from = out_.size;
  std::optional<Shortcut>& shortcut = by_chunk_ && !request.word_ids ? by_chunk_ : by_word_;
  PlainText plain = request.plain;
  plain.row = static_cast<int64_t>(index);
  pipeline_.Encode(row, plain, shortcut ? &*shortcut : nullptr);

  const size_t count = out_.size - from;
  if (request.opening_offsets) {
    opening.Reserve(out_.size + 1, from);
    std::copy_n(out_.offset(from), count, &opening[from]);
  }
  if (out_.trims)
    Trim(from, request.opening_offsets ? opening.data() : nullptr, request.wrapped_after);
  if (request.offsets == Request::kBytes && CountChars(row) != row.size()) {
    pipeline_.limits().Hold(&byte_of_char_, row.size() * sizeof(int32_t));
    byte_of_char_.clear();
    byte_of_char_.reserve(row.size());
    for (const char* p = row.data(); p < End(row); p += CharSize(*p)) {
      byte_of_char_.push_back(static_cast<int32_t>(p - row.data()));
    }
    ToBytes(row, {out_.offset(from), count});
    if (request.opening_offsets) ToBytes(row, {&opening[from], count});
  }
}

// Takes a token's spaces off its span, once for each post-processor that trims. In " a b", "Ġb" at
// (2, 4) becomes (3, 4). With `add_prefix_space`, a token that opens the text keeps a single space,
// so "Ġa" stays (0, 2). The token opens the text if it starts at 0, or else for the first
// `first_for` post-processors only, since one of them may put a token such as <s> before it.
inline Span Encoder::Trimmed(Span span, Margins margins, size_t first_for) const {
  for (size_t i = 0; i < trimming_.keeps_first_space.size(); ++i) {
    const bool kept = trimming_.keeps_first_space[i] & (i < first_for || span.start == 0) &
                      (margins.leading == 1);
    span.start = std::min(span.start + (kept ? 0 : margins.leading), span.end);
    if (span.end >= margins.trailing) span.end = std::max(span.end - margins.trailing, span.start);
  }
  return span;
}

void Encoder::Trim(size_t from, Span* opening, size_t wrapped_after) {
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
void Encoder::ToBytes(Text row, std::span<Span> spans) {
  const auto chars = static_cast<int32_t>(byte_of_char_.size());
  auto convert = [&](int32_t index) {
    return index < chars ? byte_of_char_[index] : static_cast<int32_t>(row.size()) + index - chars;
  };
  for (Span& span : spans) span = {convert(span.start), convert(span.end)};
}

}  // namespace tokshard
