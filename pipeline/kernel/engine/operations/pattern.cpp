#include "operations/pattern.h"

namespace tokshard {
namespace {

// A search that reads far and then fails would be repeated from each later start, which is
// quadratic. So a long search notes its state at checkpoints; if no match comes of it, a later
// search that reaches a checkpoint in the same state can stop (Reps, "Maximal-munch tokenization
// in linear time").
constexpr size_t kCheckpointGap = 32;
constexpr size_t kMostNotes = size_t{1} << 23, kNoteBytes = 48;

}  // namespace

Automaton::Automaton(CharTable classes, std::span<const uint16_t> next,
                     std::span<const uint8_t> accepts, std::span<const uint16_t> starts,
                     bool vector)
    : classes_(std::move(classes)),
      edge_(static_cast<uint32_t>(starts.size() - 1)),
      first_bytes_([](uint8_t) { return true; }, vector) {
  const size_t width = starts.size();
  Require(classes_.max() + size_t{1} < width && next.size() == accepts.size() &&
              next.size() % width == 0 && next.size() < INT32_MAX,
          "an automaton's tables differ in shape");
  auto row = [&](uint16_t state) {
    Require(state * width < next.size(), "an automaton names a state that it lacks");
    return static_cast<uint32_t>(state * width);
  };
  for (size_t i = 0; i < next.size(); ++i) moves_.push_back({row(next[i]), accepts[i] != 0});
  for (uint16_t state : starts) starts_.push_back(row(state));
  looks_behind_ = std::count(starts.begin(), starts.end(), starts[0]) != std::ssize(starts);

  std::vector<uint8_t> opens(width);
  for (uint32_t start : starts_) {
    for (size_t c = 0; c < width; ++c)
      opens[c] = opens[c] || moves_[start + c].next != 0 || moves_[start + c].accepts;
  }
  matches_at_end_ = opens[edge_];
  first_bytes_ = ByteSet(
      [&](uint8_t byte) {
        const auto [first, count] = CharsStartingWith(byte);
        for (uint32_t c = first; c < first + count; ++c) {
          if (opens[classes_[c]]) return true;
        }
        return byte >= 0xF0;
      },
      vector);
}

inline void Automaton::Advance(Search& search, const char* stop) const {
  const Move* const moves = moves_.data();
  while (search.at < stop && search.state != 0) {
    const char* const before = search.at;
    const uint32_t kind =
        IsAscii(*before) ? classes_.Ascii(*search.at++) : classes_[Decode(search.at)];
    const Move& move = (moves + kind)[search.state];
    search.matched = move.accepts ? before : search.matched;
    search.state = move.next;
  }
}

// The end of the match that starts at `start`, or null.
inline const char* Automaton::MatchAt(Text text, const char* start, RowLimits& limits) {
  const bool at_edge = !looks_behind_ || start == text.data();
  Search search{start, starts_[at_edge ? edge_ : classes_[CharAt(Previous(start))]]};
  Advance(search, start + std::min<size_t>(End(text) - start, 2 * kCheckpointGap));
  if (search.state == 0) return search.matched;
  if (search.at < End(text)) return MatchFar(text, search, limits);
  return moves_[search.state + edge_].accepts ? search.at : search.matched;
}

[[gnu::noinline]] const char* Automaton::MatchFar(Text text, Search search, RowLimits& limits) {
  trail_.clear();
  size_t checkpoint = (search.at - text.data()) / kCheckpointGap * kCheckpointGap;
  while (true) {
    checkpoint += kCheckpointGap;
    Advance(search, text.data() + std::min(checkpoint, text.size()));
    if (search.state == 0) break;
    if (search.at == End(text)) {
      if (moves_[search.state + edge_].accepts) search.matched = search.at;
      break;
    }
    const uint64_t note = uint64_t{checkpoint} << 32 | search.state;
    if (hopeless_.contains(note)) break;
    trail_.push_back(note);
  }
  for (uint64_t note : trail_) {
    const bool after_match = !search.matched || text.data() + (note >> 32) > search.matched;
    if (after_match && hopeless_.size() < kMostNotes) hopeless_.insert(note);
  }
  limits.Hold(&hopeless_, hopeless_.size() * kNoteBytes);
  return search.matched;
}

[[gnu::flatten]] void Automaton::FindAll(Text text, std::vector<Text>& matches, RowLimits& limits) {
  if (!hopeless_.empty()) hopeless_ = std::unordered_set<uint64_t>();
  const char* const end = End(text);
  const char* last_end = nullptr;
  for (const char* p = text.data();;) {
    p = first_bytes_.Find(p, end);
    if (p == end && !matches_at_end_) return;
    const char* const matched = MatchAt(text, p, limits);
    // An empty match directly after another match does not count.
    if (matched && matched != last_end) {
      matches.emplace_back(p, matched);
      limits.Hold(matches);
      p = last_end = matched;
      if (p == end) return;
    } else {
      if (p == end) return;
      p += CharSize(*p);
    }
  }
}

}  // namespace tokshard
