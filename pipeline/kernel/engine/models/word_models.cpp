#include "models/word_models.h"

namespace tokshard {

void WordLevel::Encode(Text text, ModelTokens& out) {
  const int32_t id = IdOf(vocabulary_.Find(text));
  out.tokens.emplace_back(id == kNoId ? UnknownId(unknown_) : id, 0, text.size());
}

bool WordPiece::Spell(Text text, std::vector<Token>& tokens) const {
  const Trie::Node* from = vocabulary_.root();
  for (uint32_t start = 0; start < text.size(); from = after_prefix_) {
    if (!from) return false;
    const Trie::Match match = vocabulary_.Longest(from, text.data() + start, End(text));
    if (match.value == Trie::kNoValue) return false;
    const auto end = static_cast<uint32_t>(match.end - text.data());
    tokens.emplace_back(match.value, start, end);
    start = end;
  }
  return true;
}

void WordPiece::Encode(Text text, ModelTokens& out) {
  const bool too_long = text.size() > most_chars_ && CountChars(text) > most_chars_;
  if (too_long || !Spell(text, out.tokens)) {
    out.tokens.assign(1, Token(UnknownId(unknown_), 0, text.size()));
  }
}

}  // namespace tokshard
