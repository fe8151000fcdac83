// A normalizer is a list of rewrites, applied in order.
#pragma once

#include "operations/char_map.h"

namespace tokshard {

// One map that does the work of a normalizer's first `operations`: see engine/compiler/fusing.py.
struct Fused {
  std::unique_ptr<CharMap> map;
  size_t operations = 0;
};

class Normalizer {
 public:
  Normalizer(std::vector<std::unique_ptr<Rewrite>> operations, Fused fused, RowLimits& limits)
      : operations_(std::move(operations)), fused_(std::move(fused)) {
    while (writers_.size() < operations_.size()) writers_.emplace_back(limits);
  }

  // `piece` has no origins. The result may be empty, and is `piece` or lives until the next call.
  const Piece& Apply(const Piece& piece) {
    const bool fusable = fused_.map && !operations_.empty();
    const Piece* const mapped = fusable ? fused_.map->TryApply(piece, writers_[0]) : nullptr;
    const Piece* result = mapped ? mapped : &piece;
    const size_t first = mapped ? fused_.operations : 0;
    for (size_t i = first; i < operations_.size() && !result->text.empty(); ++i) {
      result = &operations_[i]->Apply(*result, writers_[i]);
    }
    return *result;
  }

  bool Ignores(char ascii) const {
    return std::all_of(operations_.begin(), operations_.end(),
                       [&](const auto& operation) { return operation->Ignores(ascii); });
  }

 private:
  std::vector<std::unique_ptr<Rewrite>> operations_;
  Fused fused_;
  std::vector<Rewriter> writers_;  // One each, as a result may share an earlier one's origins.
};

}  // namespace tokshard
