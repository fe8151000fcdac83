#include "stages/precompiled.h"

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
  Edits(const Piece& piece, Rewriter& out) : piece_(piece), out_(out) {}

  void Replace(Text old, Text replacement) {
    if (!done_) {
      out_.Begin(piece_, Rewriter::kTransform);
      done_ = piece_.text.data();
    }
    if (old.data() > done_) last_ = kTaken;
    out_.Take(Between(done_, old.data()));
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

  Piece Finish() {
    if (!done_) return piece_;
    out_.Take(Between(done_, End(piece_.text)));
    return out_.Finish();
  }

 private:
  const Piece& piece_;
  Rewriter& out_;
  const char* done_ = nullptr;
  enum { kNothing, kTaken, kInserted } last_ = kNothing;
};

}  // namespace

Precompiled::Precompiled(std::span<const uint32_t> units, std::string replacements,
                         CharTable graphemes, bool vector)
    : units_(units.begin(), units.end()),
      replacements_(std::move(replacements)),
      graphemes_(std::move(graphemes)),
      stops_(
          [&](uint8_t byte) {
            const char c = static_cast<char>(byte);
            try {
              return !IsAscii(c) || c == '\r' || Lookup({&c, 1}).has_value();
            } catch (const RowFailure&) {
              return true;
            }
          },
          vector) {
  Require(ValidPrefix(replacements_) == replacements_.size(), "a charsmap is not UTF-8");
}

// The replacement for the shortest prefix of `key` that has one.
std::optional<Text> Precompiled::Lookup(Text key) const {
  constexpr const char* kDamaged = "the tokenizer's precompiled_charsmap is damaged";
  auto unit_at = [&](size_t index) {
    if (index >= units_.size()) throw RowFailure(kDamaged);
    return units_[index];
  };
  auto offset = [](uint32_t unit) { return size_t{unit >> 10} << ((unit & 0x200) >> 6); };
  size_t node = offset(unit_at(0));
  for (char c : key) {
    if (c == '\0') break;
    node ^= Byte(c);
    const uint32_t unit = unit_at(node);
    if ((unit & 0x800000FF) != Byte(c)) break;
    node ^= offset(unit);
    if (unit & 0x100) {
      const size_t start = unit_at(node) & 0x7FFFFFFF;
      if (start > replacements_.size() || IsContinuation(replacements_[start])) {
        throw RowFailure(kDamaged);
      }
      return Text(replacements_.c_str() + start);
    }
  }
  return std::nullopt;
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

Piece Precompiled::Apply(const Piece& piece, Rewriter& out) {
  Edits edits(piece, out);
  auto replace = [&](Text old) {
    const std::optional<Text> replacement = Lookup(old);
    if (replacement) edits.Replace(old, *replacement);
    return replacement.has_value();
  };
  const char* const end = End(piece.text);
  for (const char* p = piece.text.data(); p < end;) {
    // In a run of unmapped ASCII, each character but the last is a cluster of its own.
    if (!stops_.Has(*p)) p = stops_.Find(p, end) - 1;
    const Text cluster = Between(p, ClusterEnd(p, end));
    const bool single = cluster.size() == CharSize(*p);
    if (!(cluster.size() < 6 && replace(cluster)) && !single) {
      for (; p < End(cluster); p += CharSize(*p)) replace({p, CharSize(*p)});
    }
    p = End(cluster);
  }
  return edits.Finish();
}

}  // namespace tokshard
