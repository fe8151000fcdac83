#include "stages/added_tokens.h"

namespace tokshard {
namespace {

// For each two bytes, whether a token may start with them.
std::bitset<1 << 16> FirstPairs(const Strings& contents) {
  std::bitset<1 << 16> pairs;
  for (size_t i = 0; i < contents.size(); ++i) {
    const Text content = contents[i];
    if (content.empty()) return pairs.set();
    const size_t row = Byte(content[0]) << 8;
    if (content.size() > 1) {
      pairs.set(row | Byte(content[1]));
    } else {
      for (size_t second = 0; second < 256; ++second) pairs.set(row | second);
    }
  }
  return pairs;
}

}  // namespace

AddedTokens::AddedTokens(const Strings& contents, std::span<const int32_t> ids,
                         std::span<const uint8_t> flags, CharTable word_chars, bool vector)
    : tokens_(contents, ids),
      flags_(flags.begin(), flags.end()),
      word_chars_(std::move(word_chars)),
      first_pairs_(FirstPairs(contents)),
      first_bytes_(
          [&](uint8_t first) {
            bool any = false;
            for (size_t second = 0; second < 256; ++second)
              any |= first_pairs_[first << 8 | second];
            return any;
          },
          vector) {
  Require(flags.size() == contents.size(), "added tokens and flags differ in number");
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
    if (plain.everywhere || plain.starts.empty() || text.empty()) return plain.everywhere;
    const uint32_t first = cursor.CharsBefore(start), after = cursor.CharsBefore(stop);
    if (first < after)
      return plain.Overlaps(piece.origin(first).start(), piece.origin(after - 1).end());
    const uint32_t at = first > 0 ? piece.origin(first - 1).end() : piece.origin(0).start();
    return plain.Overlaps(at, at);
  };
  auto add = [&](uint32_t key, const char* start, const char* stop) {
    const uint8_t flags = flags_[key];
    if ((flags & kSpecial) && is_plain(start, stop)) return;
    if ((flags & kSingleWord) && TouchesWord(text, Between(start, stop))) return;
    if (flags & kStripLeft) start = start > done ? SkipWhitespaceBack(done, start) : done;
    if (flags & kStripRight) stop = spaces_end = SkipWhitespace(std::max(stop, spaces_end), end);
    if (start > stop) {
      throw RowFailure("two added tokens absorb the same whitespace, and the reference crashes");
    }
    if (start > done) segments_.push_back({Between(done, start), kNoId});
    if (stop > start) segments_.push_back({Between(start, stop), tokens_.IdOf(key)});
    limits.Hold(&segments_, segments_.size() * std::bit_ceil(sizeof(Segment)));
    done = stop;
  };

  // A token whose content is normalized away matches wherever no other does, and at the end.
  const Trie::Node root = tokens_.trie().root();
  const bool has_empty =
      root.key != Trie::kNoKey && !(plain.everywhere && (flags_[root.key] & kSpecial));
  for (const char* p = text.data(); !tokens_.empty() && (p = first_bytes_.Find(p, end)) < end;) {
    const bool possible = first_pairs_[Byte(p[0]) << 8 | Byte(p[1])];
    const Trie::Match match = tokens_.trie().Longest(root, p, possible ? end : p);
    if (match.key != Trie::kNoKey) {
      add(match.key, p, match.end);
      p = match.end;
      continue;
    }
    if (has_empty) {
      if (IsContinuation(*p)) {
        throw RowFailure(
            "an added token is normalized to nothing, and the reference crashes on text that is "
            "not ASCII");
      }
      add(root.key, p, p);
    }
    ++p;
  }
  if (has_empty) add(root.key, end, end);
  if (done < end) segments_.push_back({Between(done, end), kNoId});
  return segments_;
}

}  // namespace tokshard
