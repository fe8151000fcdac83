#include "encoder.h"

namespace tokshard {

Encoder::Encoder(Components components, ShortcutPlan plan, Trimming trimming, Switches switches)
    : pipeline_(std::move(components), switches.working_bytes, out_),
      writer_(std::move(trimming), out_),
      cuts_within_words_(plan.cut_level >= plan.word_level),
      vector_(switches.vector),
      active_bytes_(
          [&](uint8_t byte) { return byte >= 0x80 || !pipeline_.Ignores(static_cast<char>(byte)); },
          vector_) {
  if (!plan.cacheable) return;
  if (switches.cuts) {
    by_chunk_.emplace(pipeline_, writer_, out_, plan.cut_level, std::move(plan.cuts),
                      plan.special_bytes, switches.cache, vector_);
  }
  if (switches.cache) {
    by_word_.emplace(pipeline_, writer_, out_, plan.word_level, std::nullopt,
                     std::span<const uint8_t>(), true, vector_);
  }
}

void Encoder::Encode(std::span<const Text> rows, Text data, const Request& request,
                     Result& result) {
  out_ = std::move(result.tokens);
  writer_.Begin(rows, request, result);
  std::optional<Shortcut>& chosen =
      by_chunk_ && (!request.word_ids || cuts_within_words_) ? by_chunk_ : by_word_;
  Shortcut* const shortcut = chosen ? &*chosen : nullptr;
  if (shortcut) shortcut->Clear();  // A batch that ended in an exception leaves text behind.
  inert_ = data.substr(0, 0);
  PlainText plain = request.plain;
  plain.spelled = &result.spelled;
  for (const Text row : rows) {
    if (shortcut) shortcut->Expect(End(row));
    try {
      if (!row.empty()) EncodeRow(row, data, request, plain, shortcut);
    } catch (const RowFailure& failure) {
      if (shortcut) shortcut->Flush();
      writer_.Fail(failure.what());
    }
    shortcut ? shortcut->EndRow() : writer_.EndRow();
    ++plain.row;
  }
  if (shortcut) shortcut->Flush();
  result.tokens = std::move(out_);
}

// Rows mostly lie back to back, so one search serves many short ones.
inline bool Encoder::IsInert(Text row, Text data) {
  constexpr size_t kAhead = 4096;
  if (row.data() >= inert_.data() && End(row) <= End(inert_)) return true;
  const auto after = static_cast<size_t>(End(data) - End(row));
  if (after < kPadding) return false;
  inert_ = Between(row.data(),
                   active_bytes_.Find(row.data(), End(row) + std::min(kAhead, after - kPadding)));
  return inert_.size() >= row.size();
}

inline void Encoder::EncodeRow(Text row, Text data, const Request& request, const PlainText& plain,
                               Shortcut* shortcut) {
  if (row.size() > kLongestRow) throw RowFailure("the text is longer than 256 MiB, the limit");
  pipeline_.limits().Reset(row.size());
  if (request.offsets == Request::kBytes)
    pipeline_.limits().Hold(&writer_, row.size() * sizeof(int32_t));
  if (shortcut && shortcut->level == 0 && IsInert(row, data))
    return shortcut->AddPiece(Piece{row}, 0);

  if (const size_t valid = ValidPrefix(row, vector_); valid < row.size()) {
    throw RowFailure("the text is not valid UTF-8 (at byte " + std::to_string(valid) + ")");
  }
  if (static_cast<size_t>(End(data) - End(row)) < kPadding) {
    padded_.assign(row).append(kPadding, '\0');
    row = {padded_.data(), row.size()};
  }
  pipeline_.Encode(row, plain, shortcut);
}

}  // namespace tokshard
