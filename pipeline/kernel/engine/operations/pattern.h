// Finds the matches of a pattern in the order that Oniguruma's iterator gives them.
#pragma once

#include <unordered_set>

#include "text/byte_set.h"
#include "text/limits.h"
#include "text/tables.h"

namespace tokshard {

class Pattern {
 public:
  virtual ~Pattern() = default;

  // Appends the matches, which may be empty. `text` is not empty.
  virtual void FindAll(Text text, std::vector<Text>& matches, RowLimits& limits) = 0;
};

// A deterministic automaton over character classes, tried wherever a match may start.
class Automaton final : public Pattern {
 public:
  // Row s of `next` and of `accepts` is state s, with a column for each class and a last one for
  // the edge of the text. State 0 is dead. `accepts` says that a match ends before that character;
  // `starts` gives the first state by the class of the character before.
  Automaton(CharTable classes, std::span<const uint16_t> next, std::span<const uint8_t> accepts,
            std::span<const uint16_t> starts, bool vector);

  void FindAll(Text text, std::vector<Text>& matches, RowLimits& limits) override;

 private:
  struct Move {
    uint32_t next;
    bool accepts;
  };

  // A search in progress. `matched` is the end of its best match so far, or null.
  struct Search {
    const char* at;
    size_t state;
    const char* matched = nullptr;
  };

  void Advance(Search& search, const char* stop) const;
  const char* MatchAt(Text text, const char* start, RowLimits& limits);
  const char* MatchFar(Text text, Search search, RowLimits& limits);

  CharTable classes_;
  uint32_t edge_;
  std::vector<Move> moves_;  // By state + class. A state is the index of its row's first move.
  std::vector<uint32_t> starts_;
  bool looks_behind_;
  bool matches_at_end_ = false;  // Whether an empty match at the end of a text is possible.
  ByteSet first_bytes_;

  std::unordered_set<uint64_t> hopeless_;
  std::vector<uint64_t> trail_;
};

}  // namespace tokshard
