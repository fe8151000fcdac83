#include "stages/splitters.h"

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

void PatternSplitter::Split(Text text, std::vector<Text>& parts) {
  matches_.clear();
  pattern_->FindAll(text, matches_);

  // Matches and gaps tile the text. A part ends wherever two of them do not join.
  const char* part_start = text.data();
  const char* done = text.data();
  bool last_is_delimiter = false;
  auto close_part = [&] {
    const bool removed = behavior_ == Behavior::kRemoved && last_is_delimiter;
    if (done > part_start && !removed) parts.push_back(Between(part_start, done));
    part_start = done;
  };
  auto add = [&](const char* end, bool is_match) {
    const bool is_delimiter = is_match != invert_;
    if (!Joins(last_is_delimiter, is_delimiter)) close_part();
    done = end;
    last_is_delimiter = is_delimiter;
  };
  for (Text match : matches_) {
    if (match.data() > done) add(match.data(), false);
    add(End(match), true);
  }
  if (End(text) > done) add(End(text), false);
  close_part();
}

void FixedLengthSplitter::Split(Text text, std::vector<Text>& parts) {
  for (const char* p = text.data(); p < End(text);) {
    const char* const start = p;
    for (size_t i = 0; i < chars_ && p < End(text); ++i) p += CharSize(*p);
    parts.push_back(Between(start, p));
  }
}

void ScriptSplitter::Split(Text text, std::vector<Text>& parts) {
  const char* start = nullptr;
  uint32_t current = 0;
  for (const char* p = text.data(); p < End(text);) {
    const char* const at = p;
    const uint32_t script = scripts_[Decode(p)];
    if (script == 0 || script == current) continue;
    if (start) parts.push_back(Between(start, at));
    start = at;
    current = script;
  }
  if (start) parts.push_back(Between(start, End(text)));
}

}  // namespace tokshard
