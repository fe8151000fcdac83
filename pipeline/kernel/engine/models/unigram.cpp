#include "models/unigram.h"

#include <limits>

namespace tokshard {

Unigram::Unigram(const Strings& tokens, std::span<const double> scores, int32_t unknown,
                 ByteTokens byte_tokens)
    : trie_(tokens),
      scores_(scores.begin(), scores.end()),
      unknown_(unknown),
      byte_tokens_(std::move(byte_tokens)) {
  Require(scores.size() == tokens.size(), "tokens and scores differ in number");
  constexpr double kUnknownPenalty = 10;
  double lowest = std::numeric_limits<double>::infinity();
  for (double score : scores) lowest = std::min(lowest, score);
  unknown_score_ = lowest - kUnknownPenalty;
}

void Unigram::FindBestPaths(Text text) {
  best_.assign(text.size() + 1, Arrival{});
  for (uint32_t start = 0; start < text.size();) {
    const double so_far = best_[start].score;
    const uint32_t char_end = start + CharSize(text[start]);
    auto improves = [&](uint32_t end, double score) {
      return best_[end].start == UINT32_MAX || score > best_[end].score;
    };
    bool char_is_known = false;
    Trie::Node node = trie_.root();
    for (uint32_t end = start; end < text.size() && trie_.Step(node, text[end++]);) {
      if (node.key == Trie::kNoKey) continue;
      char_is_known |= end == char_end;
      const double score = scores_[node.key] + so_far;
      if (improves(end, score)) best_[end] = {score, start, static_cast<int32_t>(node.key)};
    }
    if (const double score = unknown_score_ + so_far; !char_is_known && improves(char_end, score)) {
      best_[char_end] = {score, start, UnknownId(unknown_)};
    }
    start = char_end;
  }
}

// A run of unknown characters is looked up again as one token. Failing that, byte fallback spells
// all of the run or none of it.
void Unigram::AddUnknownRun(Text text, uint32_t start, uint32_t end,
                            std::vector<Token>& reversed) const {
  const Text run = text.substr(start, end - start);
  if (const uint32_t key = trie_.Find(run); key != Trie::kNoKey) {
    reversed.emplace_back(key, start, end);
  } else if (byte_tokens_.Spells(run)) {
    for (size_t i = run.size(); i-- > 0;) reversed.emplace_back(byte_tokens_[run[i]], start, end);
  } else {
    reversed.emplace_back(unknown_, start, end, /*verbatim=*/true);
  }
}

void Unigram::Encode(Text text, ModelTokens& out) {
  FindBestPaths(text);
  for (auto end = static_cast<uint32_t>(text.size()); end > 0;) {
    uint32_t start = best_[end].start;
    if (best_[end].id == unknown_) {
      while (start > 0 && best_[start].id == unknown_) start = best_[start].start;
      AddUnknownRun(text, start, end, out.tokens);
    } else {
      out.tokens.emplace_back(best_[end].id, start, end);
    }
    end = start;
  }
  std::reverse(out.tokens.begin(), out.tokens.end());
}

}  // namespace tokshard
