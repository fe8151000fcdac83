#include "operations/added_tokens.h"

namespace tokshard {

AddedTokens::AddedTokens(Trie contents, std::vector<int32_t> ids, std::vector<uint8_t> flags,
                         CharTable word_chars, bool searches_once, bool vector)
    : contents_(std::move(contents)),
      ids_(std::move(ids)),
      flags_(std::move(flags)),
      word_chars_(std::move(word_chars)),
      searches_once_(searches_once),
      first_bytes_(
          [&](uint8_t byte) {
            const Trie::Node* const root = contents_.root();
            return root->value() != Trie::kNoValue ||
                   (byte != 0xFF && contents_.Child(root, static_cast<char>(byte)));
          },
          vector) {
  Require(flags_.size() == ids_.size(), "added tokens and flags differ in number");
}

bool AddedTokens::TouchesWord(Text text, Text match) const {
  return (match.data() > text.data() && word_chars_[CharAt(Previous(match.data()))]) ||
         (End(match) < End(text) && word_chars_[CharAt(End(match))]);
}

std::span<const AddedTokens::Segment> AddedTokens::Split(const Piece& piece, const PlainText& plain,
                                                         RowLimits& limits) {
  segments_.clear();
  const Text text = piece.text;
  const char* const end = End(text);
  const char* done = text.data();
  const char* spaces_end = done;  // Of the whitespace last absorbed, which is not scanned twice.
  CharCursor cursor(text);
  auto is_plain = [&](const char* start, const char* stop) {
    if (plain.starts.empty() || text.empty()) return false;
    const uint32_t first = cursor.CharsBefore(start), after = cursor.CharsBefore(stop);
    if (first < after)
      return plain.Overlaps(piece.origin(first).start(), piece.origin(after - 1).end());
    const uint32_t at = first > 0 ? piece.origin(first - 1).end() : piece.origin(0).start();
    return plain.Overlaps(at, at);
  };
  // Returns where the search goes on, unless it searches once.
  auto add = [&](uint32_t key, const char* start, const char* stop) {
    const uint8_t flags = flags_[key];
    if (!plain.special && is_plain(start, stop)) return stop;
    if (plain.special && (flags & kSpecial) && (plain.starts.empty() || is_plain(start, stop))) {
      const std::pair found(plain.row, ids_[key]);
      if (plain.spelled->empty() || plain.spelled->back() != found) plain.spelled->push_back(found);
      return stop;
    }
    if ((flags & kSingleWord) && TouchesWord(text, Between(start, stop))) return start + 1;
    if (flags & kStripLeft) start = start > done ? SkipWhitespaceBack(done, start) : done;
    if (flags & kStripRight) stop = spaces_end = SkipWhitespace(std::max(stop, spaces_end), end);
    if (start > stop) {
      throw RowFailure("two added tokens absorb the same whitespace, and the reference crashes");
    }
    if (start > done) segments_.push_back({Between(done, start), kNoId});
    if (stop > start) segments_.push_back({Between(start, stop), ids_[key]});
    limits.Hold(&segments_, segments_.size() * std::bit_ceil(sizeof(Segment)));
    return done = stop;
  };

  // A token whose content is normalized away matches wherever no other does, and at the end.
  const Trie::Node* const root = contents_.root();
  const bool has_empty =
      root->value() != Trie::kNoValue && !(plain.special && (flags_[root->value()] & kSpecial));
  for (const char* p = text.data(); (p = first_bytes_.Find(p, end)) < end;) {
    const Trie::Match match = contents_.Longest(root, p, end);
    if (match.value != Trie::kNoValue) {
      const char* const next = add(match.value, p, match.end);
      p = searches_once_ ? match.end : next;
      continue;
    }
    if (has_empty) {
      if (IsContinuation(*p)) {
        throw RowFailure(
            "an added token is normalized to nothing, and the reference crashes on text that is "
            "not ASCII");
      }
      add(root->value(), p, p);
    }
    ++p;
  }
  if (has_empty) add(root->value(), end, end);
  if (done < end) segments_.push_back({Between(done, end), kNoId});
  return segments_;
}

}  // namespace tokshard
