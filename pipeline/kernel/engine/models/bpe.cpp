#include "models/bpe.h"

namespace tokshard {

Bpe::Bpe(Alphabet alphabet, Merges merges, Vocabulary whole_words)
    : alphabet_(std::move(alphabet)),
      merges_(std::move(merges)),
      whole_words_(std::move(whole_words)) {
  Require(alphabet_.ids.size() == 4, "an alphabet has four tables");
}

// Offsets are running sums of lengths, as in the reference. So they are too early after a dropped
// character, and can pass the word's end where byte fallback spells the prefix or the suffix too.
void Bpe::Spell(Text text, ModelTokens& out) const {
  uint32_t position = 0;
  auto add = [&](int32_t id, size_t size) {
    out.tokens.emplace_back(id, position, position + size);
    position += static_cast<uint32_t>(size);
  };
  size_t unknown_size = 0;  // An unknown token waits for the next known character.
  auto add_unknown = [&] {
    if (unknown_size > 0) add(UnknownId(*alphabet_.unknown), unknown_size);
    unknown_size = 0;
  };
  for (const char* p = text.data(); p < End(text);) {
    const char* const start = p;
    const uint32_t c = Decode(p);
    const bool first = start == text.data(), last = p == End(text);
    if (const uint32_t known = alphabet_.ids[!first + 2 * last][c]) {
      add_unknown();
      add(static_cast<int32_t>(known - 1), p - start);
      continue;
    }
    const std::array<Text, 3> spelling = {first ? Text() : alphabet_.prefix, Between(start, p),
                                          last ? alphabet_.suffix : Text()};
    if (std::all_of(spelling.begin(), spelling.end(),
                    [&](Text bytes) { return alphabet_.byte_tokens.Spells(bytes); })) {
      for (Text bytes : spelling) {
        for (char byte : bytes) add(alphabet_.byte_tokens[byte], 1);
      }
      if (position > std::min<size_t>(64 * text.size() + 1024, INT32_MAX))
        throw RowFailure("the model's affixes are too long");
    } else if (alphabet_.unknown) {
      if (!alphabet_.fuse_unknown) add_unknown();
      unknown_size += p - start;
    } else {
      out.dropped.push_back(static_cast<uint32_t>(start - text.data()));
    }
  }
  add_unknown();
}

void Bpe::Encode(Text text, ModelTokens& out) {
  if (const int32_t id = whole_words_.Find(text); id != kNoId) {
    out.tokens.emplace_back(id, 0, text.size());
  } else {
    Spell(text, out);
  }
}

size_t Bpe::WorkingBytes(Text text) const {
  constexpr size_t kBytesEach = kBytesPerToken + Merges::kBytesPerToken;
  if (!alphabet_.byte_tokens.any()) return CountChars(text) * kBytesEach;
  size_t tokens = alphabet_.suffix.size() + 8;  // The first and the last character may differ.
  for (const char* p = text.data(); p < End(text); p += CharSize(*p)) {
    tokens += alphabet_.ids[1][CharAt(p)] ? 1 : alphabet_.prefix.size() + CharSize(*p);
  }
  return tokens * kBytesEach;
}

std::vector<int32_t> Bpe::FinalPairs(const Strings& tokens) {
  std::vector<int32_t> pairs, ids;
  for (size_t i = 0; i < tokens.size(); ++i) {
    ids.clear();
    for (const char* p = tokens[i].data(); p < End(tokens[i]);) {
      const uint32_t known = alphabet_.ids[0][Decode(p)];
      ids.push_back(known ? static_cast<int32_t>(known - 1) : MergeTable::kNoToken);
    }
    const auto [left, right] = merges_.FinalPair(ids).value_or(std::pair(kNoId, kNoId));
    pairs.insert(pairs.end(), {left, right});
  }
  return pairs;
}

}  // namespace tokshard
