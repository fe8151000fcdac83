#include "models/unigram.h"

#include <limits>
#include <numeric>

namespace tokshard {

Unigram::Built Unigram::Build(const Strings& tokens, std::span<const double> scores) {
  Require(scores.size() == tokens.size(), "tokens and scores differ in number");
  constexpr double kUnknownPenalty = 10;
  const auto unknown = static_cast<uint32_t>(tokens.size());
  std::vector<uint32_t> ids(tokens.size());
  std::iota(ids.begin(), ids.end(), 0);
  auto [nodes, edges] = Trie::Build(tokens, ids, /*full_root=*/true);

  std::vector<Candidate> candidates;
  double lowest = std::numeric_limits<double>::infinity();
  for (const uint32_t id : ids) {
    candidates.push_back({scores[id], CountChars(tokens[id]), id});
    lowest = std::min(lowest, scores[id]);
  }
  candidates.push_back({lowest - kUnknownPenalty, 1, unknown});

  // The shallowest nodes come first, so each suffix of a node's text is done before it.
  std::vector<uint32_t> longest(nodes.size(), unknown);
  nodes[0].set_value(0);
  for (const auto& [parent, node] : edges) {
    const uint8_t label = nodes[node].label();
    uint32_t suffix = 0;
    if (parent != 0) {
      suffix = nodes[parent].value();
      while (nodes[nodes[suffix].base + label].label() != label) suffix = nodes[suffix].value();
      suffix = nodes[suffix].base + label;
    }
    const uint32_t id = nodes[node].value();
    longest[node] = id == Trie::kNoValue ? longest[suffix] : id;
    if (id != Trie::kNoValue && candidates[id].chars > 1) candidates[id].shorter = longest[suffix];
    nodes[node].set_value(suffix);
  }
  // Every step from a node with no children would fail, so it takes its failure link's place.
  for (const auto& [parent, node] : edges) {
    if (nodes[node].base != 0) continue;
    const Trie::Node link = nodes[nodes[node].value()];
    nodes[node].base = link.base;
    nodes[node].set_value(link.value());
  }
  return {std::move(nodes), std::move(longest), std::move(candidates)};
}

Unigram::Unigram(std::span<const std::byte> nodes, std::span<const std::byte> longest,
                 std::span<const std::byte> candidates, int32_t unknown, ByteTokens byte_tokens,
                 bool trims)
    : trie_(nodes, nodes.size() / sizeof(Trie::Node)),
      longest_(longest),
      candidates_(candidates),
      unknown_char_(static_cast<uint32_t>(candidates.size() / sizeof(Candidate) - 1)),
      unknown_(unknown),
      byte_tokens_(std::move(byte_tokens)),
      trims_(trims) {
  Require(longest.size() == trie_.size() * sizeof(uint32_t) &&
              candidates.size() >= sizeof(Candidate) &&
              *std::max_element(&longest_[0], &longest_[trie_.size()]) <= unknown_char_,
          "a Unigram model's tables differ in shape");
}

// Runs the automaton over one word.
void Unigram::Scan(Text text) {
  nodes_.Reserve(text.size());
  const Trie::Node* node = trie_.root();
  for (size_t i = 0; i < text.size(); ++i) {
    while (!trie_.Child(node, text[i])) node = trie_.nodes() + node->value();
    node = trie_.Child(node, text[i]);
    nodes_[i] = static_cast<uint32_t>(node - trie_.nodes());
  }
}

// The same for many words. Each step waits for the load before it, so the words are shared among
// several *lanes* that take their steps in turn, and a step has no branch. A lane that is done
// stays on the gap after its last word.
void Unigram::Scan(const WordList& words) {
  constexpr size_t kLanes = 8;
  const Text text = words.text();
  nodes_.Reserve(text.size());
  const Trie::Node* const nodes = trie_.nodes();
  uint32_t* const states = nodes_.data();
  uint32_t at[kLanes], end[kLanes], state[kLanes] = {};
  for (size_t lane = 0, word = 0; lane < kLanes; ++lane) {
    at[lane] = words.start(word) - 1;
    while (words.start(word) < text.size() * (lane + 1) / kLanes) ++word;
    end[lane] = words.start(word) - 1;
  }
  states[text.size() - 1] = 0;
  while (true) {
    uint32_t steps = 0;
    for (size_t lane = 0; lane < kLanes; ++lane) steps = std::max(steps, end[lane] - at[lane]);
    if (steps == 0) return;
    while (steps-- > 0) {
#pragma GCC unroll 8
      for (size_t lane = 0; lane < kLanes; ++lane) {
        const uint32_t byte = Byte(text[at[lane]]);
        const uint32_t child = nodes[state[lane]].base + byte, link = nodes[state[lane]].value();
        const bool found = nodes[child].label() == byte;
        states[at[lane]] = child;
        state[lane] = link ^ ((link ^ child) & -static_cast<uint32_t>(found));
        at[lane] = std::min(at[lane] + found, end[lane]);
      }
    }
  }
}

// Sets `ends_` and `choices_` for each character that was scanned, and returns their number.
size_t Unigram::ListChars(Text text) {
  ends_.Reserve(text.size() + 2);
  scores_.Reserve(text.size() + 2);
  choices_.Reserve(text.size() + 2);
  uint32_t* const ends = ends_.data();
  uint32_t* const choices = choices_.data();
  const uint32_t* const states = nodes_.data();
  const uint32_t* const longest = longest_.data();
  size_t chars = ends[0] = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    chars += !IsContinuation(text[i]);
    ends[chars] = static_cast<uint32_t>(i + 1);
    choices[chars] = longest[states[i]];
  }
  return chars;
}

// For the word that lies after `first` characters, and ends after `last`.
inline void Unigram::FindBestPaths(size_t first, size_t last) {
  const Candidate* const candidates = candidates_.data();
  double* const scores = scores_.data();
  uint32_t* const choices = choices_.data();
  const uint32_t unknown_char = unknown_char_;
  double best = scores[first] = 0;
  for (size_t end = first + 1; end <= last; ++end) {
    uint32_t id = choices[end], choice = id;
    if (id == unknown_char) {  // These come in runs.
      scores[end] = best = candidates[id].score + best;
      continue;
    }
    best = candidates[id].score + scores[end - candidates[id].chars];
    // Trying the last candidate again changes nothing, and is cheaper than a branch.
    do {
#pragma GCC unroll 3
      for (int i = 0; i < 3; ++i) {
        id = candidates[id].shorter;
        const double score = candidates[id].score + scores[end - candidates[id].chars];
        choice ^= (choice ^ id) & -static_cast<uint32_t>(score > best);
        best = score > best ? score : best;
      }
    } while (candidates[id].chars > 1);
    scores[end] = best;
    choices[end] = choice;
  }
}

// The reference asks for the unknown token as soon as it ends a best path, even one not taken.
bool Unigram::NeedsUnknown(size_t first, size_t last) const {
  return std::count(&choices_[first + 1], &choices_[last + 1], unknown_char_) > 0;
}

// Calls `add` with each token of the best path, from the last to the first.
template <typename Add>
inline void Unigram::TraceBack(const char* text, size_t first, size_t last, Add add) const {
  auto is_unknown = [&](size_t end) {
    return choices_[end] == unknown_char_ || static_cast<int32_t>(choices_[end]) == unknown_;
  };
  for (size_t end = last, start; end > first; end = start) {
    start = end - candidates_[choices_[end]].chars;
    if (!is_unknown(end)) [[likely]] {
      add(Token(choices_[end], ends_[start], ends_[end]));
      continue;
    }
    // A run of unknown characters is looked up again as one token. Failing that, byte fallback
    // spells all of the run or none of it.
    while (start > first && is_unknown(start)) {
      if (choices_[start] != unknown_char_) [[unlikely]] {
        start -= candidates_[choices_[start]].chars - 1;
      }
      --start;
    }
    const Text run = Between(text + ends_[start], text + ends_[end]);
    const Trie::Node* const node = trie_.Walk(run);
    const uint32_t id = node ? longest_[node - trie_.nodes()] : unknown_char_;
    if (id != unknown_char_ && candidates_[id].chars == end - start) {
      add(Token(id, ends_[start], ends_[end]));
    } else if (byte_tokens_.Spells(run)) {
      for (size_t i = run.size(); i-- > 0;)
        add(Token(byte_tokens_[run[i]], ends_[start], ends_[end]));
    } else {
      add(Token(unknown_, ends_[start], ends_[end], /*verbatim=*/true));
    }
  }
}

void Unigram::Encode(Text text, ModelTokens& out) {
  Scan(text);
  const size_t chars = ListChars(text);
  FindBestPaths(0, chars);
  if (unknown_ == kNoId && NeedsUnknown(0, chars)) UnknownId(unknown_);
  TraceBack(text.data(), 0, chars, [&](const Token& token) { out.tokens.push_back(token); });
  std::reverse(out.tokens.begin(), out.tokens.end());
}

size_t Unigram::WorkingBytes(Text text) const {
  const size_t chars = CountChars(text), most_tokens = byte_tokens_.any() ? text.size() : chars;
  return text.size() * sizeof(uint32_t) + chars * (2 * sizeof(uint32_t) + sizeof(double)) +
         most_tokens * kBytesPerToken;
}

void Unigram::EncodeWords(const WordList& words, WordTokens& out) {
  const Text text = words.text();
  Scan(words);
  const size_t chars = ListChars(text);
  gaps_.Reserve(words.count() + 2);
  uint16_t* const gaps = gaps_.data();
  for (size_t i = 1, word = 0; i <= chars; ++i) {
    __builtin_prefetch(&candidates_[choices_[i]]);
    gaps[word] = static_cast<uint16_t>(i);
    word += text[ends_[i] - 1] == WordList::kGap;
  }

  // Paths are traced backwards, so the tokens are written backwards too.
  auto count = out.bounds[words.count()] = static_cast<uint16_t>(text.size());
  for (size_t word = words.count(); word-- > 0; out.bounds[word] = count) {
    const size_t first = gaps[word], last = gaps[word + 1] - 1;
    FindBestPaths(first, last);
    if (unknown_ == kNoId && NeedsUnknown(first, last)) {
      out.ids[--count] = kNoId;
      continue;
    }
    TraceBack(text.data(), first, last, [&](const Token& token) {
      out.ids[--count] = token.verbatim && trims_ ? kNoId : token.id;
      out.spans[count] = words.SpanOf(token.start, token.end);
    });
  }
}

}  // namespace tokshard
