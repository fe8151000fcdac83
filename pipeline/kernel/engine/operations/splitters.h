// The operations that cut pieces.
#pragma once

#include "operations/operation.h"
#include "operations/pattern.h"

namespace tokshard {

enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

// Cuts at a pattern's matches or, inverted, at the gaps between them.
class PatternSplitter final : public Splitter {
 public:
  PatternSplitter(std::unique_ptr<Pattern> pattern, Behavior behavior, bool invert)
      : pattern_(std::move(pattern)), behavior_(behavior), invert_(invert) {}

  void Split(Text text, std::vector<Text>& pieces, RowLimits& limits) override;

 private:
  bool Joins(bool left_is_delimiter, bool right_is_delimiter) const;

  std::unique_ptr<Pattern> pattern_;
  Behavior behavior_;
  bool invert_;
  std::vector<Text> matches_;
};

class FixedLengthSplitter final : public Splitter {
 public:
  explicit FixedLengthSplitter(size_t chars) : chars_(chars) { Require(chars > 0, "length is 0"); }

  void Split(Text text, std::vector<Text>& pieces, RowLimits& limits) override;

 private:
  size_t chars_;
};

// Cuts where the script changes. Script 0 goes with any other, but is lost at a piece's start.
class ScriptSplitter final : public Splitter {
 public:
  explicit ScriptSplitter(CharTable scripts) : scripts_(std::move(scripts)) {}

  void Split(Text text, std::vector<Text>& pieces, RowLimits& limits) override;

 private:
  CharTable scripts_;
};

}  // namespace tokshard
