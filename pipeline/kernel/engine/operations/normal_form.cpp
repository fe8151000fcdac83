#include "operations/normal_form.h"

namespace tokshard {
namespace {

constexpr uint32_t kClassMask = 0xFF, kUnstable = 0x100, kIndexShift = 9;

// Hangul syllables are arithmetic: a leading consonant, a vowel, and maybe a trailing consonant.
constexpr uint32_t kSyllable = 0xAC00, kLead = 0x1100, kVowel = 0x1161, kTrail = 0x11A7;
constexpr uint32_t kLeads = 19, kVowels = 21, kTrails = 28;
constexpr uint32_t kSyllables = kLeads * kVowels * kTrails;

}  // namespace

NormalForm::NormalForm(CharTable table, Strings decompositions,
                       std::span<const uint32_t> compositions, bool vector)
    : table_(std::move(table)),
      decompositions_(std::move(decompositions)),
      first_bytes_([&](uint8_t byte) { return table_.AnyStartsWith(byte, kClassMask | kUnstable); },
                   vector) {
  Require(table_.max() >> kIndexShift <= decompositions_.size(), "a decomposition is missing");
  for (size_t i = 0; i + 3 <= compositions.size(); i += 3) {
    Require(compositions[i + 2] < kCodePoints, "a composition is no character");
    compositions_[uint64_t{compositions[i]} << 32 | compositions[i + 1]] = compositions[i + 2];
  }
}

// The next run of characters that may not be normal. It reaches from one *stable starter*, a
// character across which nothing reorders or composes, up to the next. Empty, at `end`, if there is
// none.
Text NormalForm::NextRun(const char* p, const char* end) const {
  const char* const begin = p;
  auto is_stable_starter = [&](const char* at) {
    return (table_[CharAt(at)] & (kClassMask | kUnstable)) == 0;
  };
  const char* last_end = nullptr;
  uint32_t last_class = 0;
  while ((p = first_bytes_.Find(p, end)) < end) {
    const char* start = p;
    const uint32_t value = table_[Decode(p)];
    const uint32_t combining_class = value & kClassMask;
    const bool misordered =
        start == last_end && combining_class != 0 && combining_class < last_class;
    if ((value & kUnstable) || misordered) {
      while (start > begin && !is_stable_starter(start)) start = Previous(start);
      while (p < end && !is_stable_starter(p)) p += CharSize(*p);
      return Between(start, p);
    }
    last_end = p;
    last_class = combining_class;
  }
  return Between(end, end);
}

void NormalForm::Decompose(Text run, RowLimits& limits) {
  constexpr size_t kBytesPerChar = 2 * sizeof(Char);  // Sorting takes a copy.
  limits.Hold(&chars_, CountChars(run) * kBytesPerChar);
  chars_.clear();
  for (const char* p = run.data(); p < End(run);) {
    const uint32_t c = Decode(p);
    const size_t first = chars_.size();
    auto add = [&](uint32_t code) {
      chars_.push_back({code, table_[code] & kClassMask, chars_.size() == first});
    };
    if (const uint32_t syllable = c - kSyllable; syllable < kSyllables) {
      add(kLead + syllable / (kVowels * kTrails));
      add(kVowel + syllable / kTrails % kVowels);
      if (syllable % kTrails != 0) add(kTrail + syllable % kTrails);
    } else if (const uint32_t index = table_[c] >> kIndexShift) {
      const Text decomposed = decompositions_[index - 1];
      for (const char* q = decomposed.data(); q < End(decomposed);) add(Decode(q));
    } else {
      add(c);
    }
    if (chars_.size() > first + 1) limits.Hold(&chars_, chars_.size() * kBytesPerChar);
  }
  auto is_starter = [](const Char& c) { return c.combining_class == 0; };
  auto by_class = [](const Char& a, const Char& b) {
    return a.combining_class < b.combining_class;
  };
  for (auto marks = chars_.begin(); marks != chars_.end();) {
    const auto end = std::find_if(marks, chars_.end(), is_starter);
    if (!std::is_sorted(marks, end, by_class)) std::stable_sort(marks, end, by_class);
    marks = std::find_if_not(end, chars_.end(), is_starter);
  }
}

// 0 if the two do not compose.
uint32_t NormalForm::Composite(uint32_t first, uint32_t second) const {
  if (first - kLead < kLeads && second - kVowel < kVowels) {
    return kSyllable + ((first - kLead) * kVowels + second - kVowel) * kTrails;
  }
  if (first - kSyllable < kSyllables && (first - kSyllable) % kTrails == 0 &&
      second - (kTrail + 1) < kTrails - 1) {
    return first + second - kTrail;
  }
  const auto found = compositions_.find(uint64_t{first} << 32 | second);
  return found == compositions_.end() ? 0 : found->second;
}

void NormalForm::Compose() {
  Char* starter = nullptr;
  size_t size = 0;
  for (const Char c : chars_) {
    const bool reaches = starter && (starter == &chars_[size - 1] ||
                                     chars_[size - 1].combining_class < c.combining_class);
    if (const uint32_t composite = reaches ? Composite(starter->code, c.code) : 0) {
      starter->code = composite;
      starter->taken += c.taken;
      continue;
    }
    if (c.combining_class == 0) starter = &chars_[size];
    chars_[size++] = c;
  }
  chars_.resize(size);
}

const Piece& NormalForm::Apply(const Piece& piece, Rewriter& out) {
  const char* done = piece.text.data();
  const char* const end = End(piece.text);
  Text run = NextRun(done, end);
  if (run.empty() && !Rewriter::Disturbs(piece, Rewriter::kTransform)) return piece;
  out.Begin(piece, Rewriter::kTransform);
  for (; !run.empty(); run = NextRun(done, end)) {
    out.Take(Between(done, run.data()));
    Decompose(run, out.limits());
    if (!compositions_.empty()) Compose();
    for (const Char& c : chars_) {
      encoded_.clear();
      Append(encoded_, c.code);
      if (c.taken == 0) {
        out.Insert(encoded_);
      } else {
        out.Take(encoded_);
        out.Skip(c.taken - 1);
      }
    }
    done = End(run);
  }
  out.Take(Between(done, end));
  return out.Finish();
}

}  // namespace tokshard
