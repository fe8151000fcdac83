#include "operations/splitters.h"

namespace tokshard {

bool PatternSplitter::Joins(bool left_is_delimiter, bool right_is_delimiter) const {
  switch (behavior_) {
    case Behavior::kContiguous:
      return left_is_delimiter == right_is_delimiter;
    case Behavior::kMergedWithPrevious:
      return !left_is_delimiter && right_is_delimiter;
    case Behavior::kMergedWithNext:
      return left_is_delimiter && !right_is_delimiter;
    default:
      return false;
  }
}

[[gnu::flatten]] void PatternSplitter::Split(Text text, std::vector<Text>& pieces,
                                             RowLimits& limits) {
  matches_.clear();
  pattern_->FindAll(text, matches_, limits);

  // A new word is most often one match, or one gap.
  if (matches_.empty() || (matches_.size() == 1 && matches_[0].size() == text.size())) {
    const bool is_delimiter = matches_.empty() == invert_;
    if (!is_delimiter || behavior_ != Behavior::kRemoved)
      pieces.emplace_back(text.data(), text.size());
    return;
  }

  // The text is a sequence of matches and gaps. A piece ends wherever two of them do not join.
  const char* piece_start = text.data();
  const char* done = text.data();
  bool last_is_delimiter = false;
  auto close_piece = [&] {
    const bool removed = behavior_ == Behavior::kRemoved && last_is_delimiter;
    if (done > piece_start && !removed) pieces.emplace_back(piece_start, done);
    limits.Hold(pieces);
    piece_start = done;
  };
  auto add = [&](const char* end, bool is_match) {
    const bool is_delimiter = is_match != invert_;
    if (!Joins(last_is_delimiter, is_delimiter)) close_piece();
    done = end;
    last_is_delimiter = is_delimiter;
  };
  for (Text match : matches_) {
    if (match.data() > done) add(match.data(), false);
    add(End(match), true);
  }
  if (End(text) > done) add(End(text), false);
  close_piece();
}

void FixedLengthSplitter::Split(Text text, std::vector<Text>& pieces, RowLimits& limits) {
  for (const char* p = text.data(); p < End(text);) {
    const char* const start = p;
    for (size_t i = 0; i < chars_ && p < End(text); ++i) p += CharSize(*p);
    pieces.push_back(Between(start, p));
    limits.Hold(pieces);
  }
}

void ScriptSplitter::Split(Text text, std::vector<Text>& pieces, RowLimits& limits) {
  const char* start = nullptr;
  uint32_t current = 0;
  for (const char* p = text.data(); p < End(text);) {
    const char* const at = p;
    const uint32_t script = scripts_[Decode(p)];
    if (script == 0 || script == current) continue;
    if (start) pieces.push_back(Between(start, at));
    limits.Hold(pieces);
    start = at;
    current = script;
  }
  if (start) pieces.push_back(Between(start, End(text)));
}

}  // namespace tokshard
