#include "operations/precompiled.h"

#include <utility>

namespace tokshard {
namespace {

// In the order of GRAPHEME_BITS in engine/compiler/normalizers.py.
enum : uint32_t {
  kCr = 1 << 0,
  kLf = 1 << 1,
  kControl = 1 << 2,
  kPrepend = 1 << 3,
  kExtend = 1 << 4,
  kZwj = 1 << 5,
  kSpacingMark = 1 << 6,
  kL = 1 << 7,
  kV = 1 << 8,
  kT = 1 << 9,
  kLv = 1 << 10,
  kLvt = 1 << 11,
  kPictographic = 1 << 12,
  kConsonant = 1 << 13,
  kLinker = 1 << 14,
  kConjunctExtend = 1 << 15,
};

// Rules GB3 to GB9b, which look at two characters only.
bool PairJoins(uint32_t left, uint32_t right) {
  if ((left | right) & (kCr | kLf | kControl)) return (left & kCr) && (right & kLf);
  return (right & (kExtend | kZwj | kSpacingMark)) || (left & kPrepend) ||
         ((left & kL) && (right & (kL | kV | kLv | kLvt))) ||
         ((left & (kLv | kV)) && (right & (kV | kT))) || ((left & (kLvt | kT)) && (right & kT));
}

// Writes replacements with the reference's origins, mistakes included: characters deleted before
// any has been written are not skipped, so all later origins are too early.
class Edits {
 public:
  using Patches = std::vector<std::pair<uint32_t, char>>;

  Edits(const Piece& piece, Rewriter& out, Patches& patches)
      : piece_(piece), out_(out), patches_(patches) {
    patches.clear();
  }

  // Replaces one ASCII character by another. That moves no origin, so the text around it is copied
  // in one go, and then patched.
  void Swap(const char* old, char replacement) {
    Begin();
    patches_.emplace_back(static_cast<uint32_t>(old - done_), replacement);
    if (patches_.size() == 1024) TakeUntil(old + 1);
  }

  void Replace(Text old, Text replacement) {
    Begin();
    TakeUntil(old.data());
    done_ = End(old);

    uint32_t left = CountChars(old);
    if (!replacement.empty()) {
      const char* p = replacement.data();
      for (; left > 0 && p < End(replacement); --left) p += CharSize(*p);
      out_.Take(Between(replacement.data(), p));
      out_.Insert(Between(p, End(replacement)));
      last_ = p < End(replacement) ? kInserted : kTaken;
    } else if (last_ == kInserted) {
      out_.Retake();
      --left;
      last_ = kTaken;
    }
    if (last_ != kNothing) out_.Skip(left);
  }

  const Piece& Finish() {
    if (!done_) return piece_;
    TakeUntil(End(piece_.text));
    return out_.Finish();
  }

 private:
  void Begin() {
    if (done_) return;
    out_.Begin(piece_, Rewriter::kTransform);
    done_ = piece_.text.data();
  }

  void TakeUntil(const char* end) {
    const Text text = Between(std::exchange(done_, end), end);
    if (text.empty()) return;
    char* const copy = out_.Room(text.size());
    CopyPadded(text, copy);
    for (const auto& [at, replacement] : patches_) copy[at] = replacement;
    patches_.clear();
    out_.Took(text.size(), CountPaddedChars(text));
    last_ = kTaken;
  }

  const Piece& piece_;
  Rewriter& out_;
  Patches& patches_;
  const char* done_ = nullptr;
  enum { kNothing, kTaken, kInserted } last_ = kNothing;
};

}  // namespace

Precompiled::Precompiled(std::span<const uint32_t> units, std::string replacements,
                         CharTable graphemes, bool vector)
    : units_(units.begin(), units.end()),
      replacements_(std::move(replacements)),
      graphemes_(std::move(graphemes)),
      traits_(AllTraits()),
      stops_(
          [&](uint8_t byte) {
            const auto [first, count] = CharsStartingWith(byte);
            return byte >= 0xF0 ||
                   std::any_of(&traits_[0] + first, &traits_[0] + first + count,
                               [](uint8_t traits) { return traits & (kMapped | kAttaches); });
          },
          vector) {
  Require(ValidPrefix(replacements_) == replacements_.size(), "a charsmap is not UTF-8");
  for (size_t code = 0; code < swaps_.size(); ++code) {
    const char c = static_cast<char>(code);
    const Text replacement = Lookup({&c, 1}).replacement.value_or("");
    if (replacement.size() == 1 && c != '\r') swaps_[code] = replacement[0];
  }
}

// Finds the replacement for the shortest prefix of `key` that has one.
Precompiled::Found Precompiled::Lookup(Text key) const {
  constexpr Found kDamaged{.is_damaged = true};
  auto offset = [](uint32_t unit) { return size_t{unit >> 10} << ((unit & 0x200) >> 6); };
  if (units_.empty()) return kDamaged;
  size_t node = offset(units_[0]);
  for (char c : key) {
    if (c == '\0') return {};
    node ^= Byte(c);
    if (node >= units_.size()) return kDamaged;
    const uint32_t unit = units_[node];
    if ((unit & 0x800000FF) != Byte(c)) return {};
    node ^= offset(unit);
    if (unit & 0x100) {
      if (node >= units_.size()) return kDamaged;
      const size_t start = units_[node] & 0x7FFFFFFF;
      if (start > replacements_.size() || IsContinuation(replacements_[start])) return kDamaged;
      return {.replacement = Text(replacements_.c_str() + start)};
    }
  }
  return {.goes_on = true};
}

uint8_t Precompiled::TraitsOf(Text character) const {
  const uint32_t classes = graphemes_[CharAt(character.data())];
  const uint8_t attaches = classes & (kExtend | kZwj | kSpacingMark) ? kAttaches : 0;
  const Found found = Lookup(character);
  // After CR or a prepended sign, characters that do not attach elsewhere are in the cluster too.
  const bool mapped =
      found.is_damaged || found.replacement || (found.goes_on && (classes & (kCr | kPrepend)));
  return attaches | (mapped ? kMapped : 0) | (found.goes_on ? kOpensKeys : 0);
}

std::vector<uint8_t> Precompiled::AllTraits() const {
  std::vector<uint8_t> traits(0x10000);
  std::string character;
  for (size_t lead = 0; lead < 256; ++lead) {
    const char byte = static_cast<char>(lead);
    const Found found = Lookup({&byte, 1});
    const bool in_a_key = found.replacement || found.goes_on || found.is_damaged;
    const auto [first, count] = CharsStartingWith(Byte(byte));
    for (uint32_t c = first; c < first + count; ++c) {
      if (!in_a_key && graphemes_[c] == 0) continue;
      character.clear();
      Append(character, c);
      traits[c] = TraitsOf(character);
    }
  }
  return traits;
}

// The first character from p on that is mapped, or may open a cluster that is. Or `end`. The other
// ways to join a cluster, those of Hangul, emoji and conjuncts, take six bytes or an extender.
const char* Precompiled::FindChange(const char* p, const char* end) const {
  auto traits_at = [&](const char* at) {
    return Byte(*at) < 0xF0 ? traits_[CharAt(at)] : TraitsOf({at, 4});
  };
  for (const char* const begin = p; (p = stops_.Find(p, end)) < end; p += CharSize(*p)) {
    const uint8_t traits = traits_at(p);
    // Two characters of three bytes each are too long for a cluster that is looked up.
    const bool too_long = Byte(*p) >= 0xE0 && p - begin >= 3 && Byte(p[-3]) >= 0xE0;
    if (!too_long && (traits & kAttaches) && p > begin) {
      if (traits_at(Previous(p)) & kOpensKeys) return Previous(p);
    }
    if (traits & kMapped) return p;
  }
  return end;
}

// A border between clusters at or shortly before p, and not before `border`, which is one.
const char* Precompiled::BorderBefore(const char* border, const char* p) const {
  for (; p > border; p = Previous(p)) {
    const uint32_t left = graphemes_[CharAt(Previous(p))];
    if (!PairJoins(left, graphemes_[CharAt(p)]) &&
        !(left & (kExtend | kZwj | kLinker | kConjunctExtend)))
      break;
  }
  return p;
}

const char* Precompiled::ClusterEnd(const char* p, const char* end) const {
  bool in_emoji = false, emoji_joins = false;  // GB11: pictograph, extenders, then a joiner.
  bool in_conjunct = false, linked = false;    // GB9c: consonant, then extenders with a linker.
  uint32_t current = graphemes_[Decode(p)];
  while (p < end) {
    emoji_joins = in_emoji && (current & kZwj);
    in_emoji = (current & kPictographic) || (in_emoji && (current & kExtend));
    linked = in_conjunct && ((current & kLinker) || (linked && (current & kConjunctExtend)));
    in_conjunct =
        (current & kConsonant) || (in_conjunct && (current & (kLinker | kConjunctExtend)));
    const char* after = p;
    const uint32_t next = graphemes_[Decode(after)];
    if (!PairJoins(current, next) && !(emoji_joins && (next & kPictographic)) &&
        !(linked && (next & kConsonant))) {
      break;
    }
    current = next;
    p = after;
  }
  return p;
}

const Piece& Precompiled::Apply(const Piece& piece, Rewriter& out) {
  Edits edits(piece, out, patches_);
  auto replace = [&](Text old) {
    const Found found = Lookup(old);
    if (found.is_damaged) throw RowFailure("the tokenizer's precompiled_charsmap is damaged");
    if (found.replacement) edits.Replace(old, *found.replacement);
    return found.replacement.has_value();
  };
  const char* const end = End(piece.text);
  for (const char *p = piece.text.data(), *change; (change = FindChange(p, end)) < end;) {
    // A character with only ASCII beside it is a cluster of its own, unless it is CR or follows CR.
    const bool opens = change == p || (IsAscii(change[-1]) && change[-1] != '\r');
    if (IsAscii(*change) && swaps_[Byte(*change)] && opens && IsAscii(change[1])) {
      edits.Swap(change, swaps_[Byte(*change)]);
      p = change + 1;
      continue;
    }
    for (p = BorderBefore(p, change); p <= change;) {
      const Text cluster = Between(p, ClusterEnd(p, end));
      const bool single = cluster.size() == CharSize(*p);
      if (!(cluster.size() < 6 && replace(cluster)) && !single) {
        for (; p < End(cluster); p += CharSize(*p)) replace({p, CharSize(*p)});
      }
      p = End(cluster);
    }
  }
  return edits.Finish();
}

}  // namespace tokshard
