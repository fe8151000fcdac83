#include "models/model.h"

namespace tokshard {

void Model::EncodeWords(const WordList& words, WordTokens& out) {
  ModelTokens one;
  uint16_t count = out.bounds[0] = 0;
  for (size_t word = 0; word < words.count(); out.bounds[++word] = count) {
    one.tokens.clear();
    one.dropped.clear();
    try {
      Encode(words[word], one);
    } catch (const RowFailure&) {
      one.tokens.clear();
    }
    if (one.tokens.empty() || !one.dropped.empty() || one.tokens.back().end > words.size(word)) {
      out.ids[count++] = kNoId;
      continue;
    }
    for (const Token& token : one.tokens) {
      out.ids[count] = token.verbatim ? kNoId : token.id;
      out.spans[count++] =
          words.SpanOf(words.start(word) + token.start, words.start(word) + token.end);
    }
  }
}

}  // namespace tokshard
