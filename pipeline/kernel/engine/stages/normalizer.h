// A normalizer is a list of rewrites, applied in order.
#pragma once

#include "stages/char_map.h"

namespace tokshard {

// One map that does the work of a normalizer's first `stages`: see engine/compiler/fusing.py.
struct Fused {
  std::unique_ptr<CharMap> map;
  size_t stages = 0;
};

class Normalizer {
 public:
  Normalizer(std::vector<std::unique_ptr<Rewrite>> stages, Fused fused, RowLimits& limits)
      : stages_(std::move(stages)), fused_(std::move(fused)) {
    while (writers_.size() < stages_.size()) writers_.emplace_back(limits);
  }

  // `piece` has no origins. The result may be empty, and is `piece` or lives until the next call.
  const Piece& Apply(const Piece& piece) {
    const bool fusable = fused_.map && !stages_.empty();
    const Piece* const mapped = fusable ? fused_.map->TryApply(piece, writers_[0]) : nullptr;
    const Piece* result = mapped ? mapped : &piece;
    for (size_t i = mapped ? fused_.stages : 0; i < stages_.size() && !result->text.empty(); ++i) {
      result = &stages_[i]->Apply(*result, writers_[i]);
    }
    return *result;
  }

  bool Ignores(char ascii) const {
    return std::all_of(stages_.begin(), stages_.end(),
                       [&](const auto& stage) { return stage->Ignores(ascii); });
  }

 private:
  std::vector<std::unique_ptr<Rewrite>> stages_;
  Fused fused_;
  std::vector<Rewriter> writers_;  // One each, as a result may share an earlier one's origins.
};

}  // namespace tokshard
