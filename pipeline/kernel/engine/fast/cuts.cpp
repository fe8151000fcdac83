#include "fast/cuts.h"

namespace tokshard {

Cuts::Cuts(CharTable rules, uint8_t guarded, Text followers, uint8_t inner, Ties ties, bool vector)
    : rules_(std::move(rules)),
      unguarded_(~(guarded | inner)),
      inner_(inner),
      ties_(std::move(ties)),
      vector_(vector) {
  Require(unguarded_ != 0, "every rule is guarded");
  allowed_.fill(unguarded_);
  for (char follower : followers) allowed_[Byte(follower)] = ~inner;
  if (!vector) return;
  TabulateAscii();
  TabulatePairs();
  for (Buffer<uint8_t>* rules : {&after_, &before_, &allows_})
    rules->Reserve(Tile::kMostBytes + kPadding);
}

// Class 0 has no rule and is no follower, so a byte can be left in it if the classes run out.
void Cuts::TabulateAscii() {
  allowed_by_class_[0] = unguarded_;
  std::vector<uint32_t> values = {uint32_t{allowed_by_class_[0]} << 16};
  std::array<uint8_t, 128> classes{};
  for (uint32_t c = 0; c < 128; ++c) {
    const uint32_t value = allowed_[c] << 16 | rules_[c];
    const auto index = std::find(values.begin(), values.end(), value) - values.begin();
    if (index < 16) {
      if (index == std::ssize(values)) values.push_back(value);
      classes[c] = static_cast<uint8_t>(index);
      after_by_class_[index] = static_cast<uint8_t>(value);
      before_by_class_[index] = static_cast<uint8_t>(value >> 8);
      allowed_by_class_[index] = allowed_[c];
    }
  }
  classes_ = AsciiTable(classes);
}

void Cuts::TabulatePairs() {
  constexpr uint32_t kTwoByteLeads = 32, kLeads = 48;
  rows_.resize(kLeads * 64);
  for (uint32_t pair = 0; pair < rows_.size(); ++pair) {
    std::array<uint16_t, 64> row;
    for (uint32_t i = 0; i < 64; ++i) {
      const uint32_t c = pair < kTwoByteLeads * 64 ? pair : (pair - kTwoByteLeads * 64) * 64 + i;
      row[i] = static_cast<uint16_t>(rules_[c]);
    }
    if (pair == 0 || !std::equal(row.begin(), row.end(), values_.end() - 64)) {
      values_.insert(values_.end(), row.begin(), row.end());
    }
    rows_[pair] = static_cast<uint32_t>(values_.size() - 64);
  }
}

bool Cuts::IsCut(Text text, const char* p) const {
  if (IsContinuation(*p)) return false;
  const uint32_t allowed = p + 1 < End(text) ? allowed_[Byte(p[1])] : unguarded_;
  return (rules_[CharAt(Previous(p))] & rules_[CharAt(p)] >> 8 & allowed) != 0;
}

// For the piece from `start` to `end`.
uint16_t* Cuts::FindPortably(const Tile& tile, size_t start, size_t end, uint16_t* cuts) const {
  const char* p = tile.text + start;
  const char* const last = Previous(tile.text + end);
  for (uint32_t before = 0; p < last;) {
    *cuts = static_cast<uint16_t>(p - tile.text);
    const uint32_t allowed = allowed_[Byte(p[1])];
    const uint32_t current = IsAscii(*p) ? rules_.Ascii(*p++) : rules_[Decode(p)];
    cuts += (before & current >> 8 & allowed) != 0;
    before = current;
  }
  *cuts = static_cast<uint16_t>(last - tile.text);
  cuts += last > tile.text + start && IsCut({tile.text, end}, last);
  *cuts++ = static_cast<uint16_t>(end);
  return cuts;
}

#ifdef TOKSHARD_VECTOR
[[gnu::noinline]] void Cuts::LookUpLongChars(const char* text, std::span<const uint16_t> starts) {
  const uint32_t* const rows = rows_.data();
  const uint16_t* const values = values_.data();
  uint8_t* const after = after_.data() + 32;
  uint8_t* const before = before_.data();
  for (const size_t i : starts) {
    const size_t lead = Byte(text[i]) & 63;
    size_t value, last = i + 1 + (lead >> 5);
    if (lead < 48) [[likely]] {
      value =
          values[rows[lead * 64 + (Byte(text[i + 1]) - 0x80)] + (size_t{Byte(text[i + 2])} & 63)];
    } else {
      value = rules_[CharAt(text + i)];
      ++last;
    }
    after[last] = static_cast<uint8_t>(value);
    before[i] = static_cast<uint8_t>(value >> 8);
  }
}

[[gnu::noinline]] TOKSHARD_VECTOR void Cuts::AllowInnerCuts(Tile& tile) {
  uint8_t* const after = after_.data() + 32;
  const uint8_t* const before = before_.data();
  uint8_t* const allows = allows_.data();
  const uint8_t inner = inner_, unguarded = unguarded_;
  after[-1] = 0;
  BitLister points(tile.listed);
  for (size_t i = 0, size = tile.size; i < size; i += kByteLanes) {
    points.AddSparse(Bits(U8s((Load(after + i - 1) & Load(before + i) & inner) != 0)));
  }
  for (const size_t i : std::span(tile.listed, points.end())) {
    allows[i + 1] = unguarded | inner * !ties_.Across(tile.text + i);
  }
}

// The passes: look up the ASCII bytes, look up the other characters, look for ties, mark the ends
// of pieces, and compare neighbours.
[[gnu::flatten]] TOKSHARD_VECTOR uint16_t* Cuts::FindByVector(Tile& tile) {
  const char* const p = tile.text;
  const char* const upcoming = tile.upcoming;
  const size_t size = tile.size;
  uint8_t* const after = after_.data() + 32;
  uint8_t* const before = before_.data();
  uint8_t* const allows = allows_.data();

  const AsciiTable table = classes_;  // A copy, which can stay in registers.
  const U8s afters = LoadTable(after_by_class_), befores = LoadTable(before_by_class_);
  const U8s alloweds = LoadTable(allowed_by_class_);
  BitLister leads(tile.listed);
  for (size_t i = 0; i < size; i += kByteLanes) {
    PrefetchLater(upcoming, i);
    const U8s bytes = Load(p + i), classes = table[bytes];
    leads.AddSparse(Bits(bytes & (bytes + bytes)));  // The top two bits are set in a lead.
    Store(after + i, LookUp(afters, classes));
    Store(before + i, LookUp(befores, classes));
    Store(allows + i, LookUp(alloweds, classes));
  }

  LookUpLongChars(p, {tile.listed, leads.end()});
  // A few such characters are not worth a pass.
  if (inner_ && static_cast<size_t>(leads.end() - tile.listed) > size / 64) AllowInnerCuts(tile);

  const uint8_t unguarded = unguarded_;
  for (const size_t end : std::span(tile.piece_ends, tile.piece_count)) {
    after[end - 1] = before[end] = 0xFF;
    allows[end] = unguarded;  // The next piece's first byte is no follower.
  }
  after[-1] = before[0] = allows[size + 1] = 0xFF;
  std::memset(before + size + 1, 0, 32);

  BitLister cuts(tile.bounds);
  for (size_t i = 0; i <= size; i += kByteLanes) {
    const U8s rules = Load(after + i - 1) & Load(before + i) & Load(allows + i + 1);
    cuts.Add(~Bits(U8s(rules == 0)));
  }
  return cuts.end();
}
#endif

void Cuts::Find(Tile& tile) {
  uint16_t* end = nullptr;
#ifdef TOKSHARD_VECTOR
  if (vector_) end = FindByVector(tile);
#endif
  if (!end) {
    end = tile.bounds;
    *end++ = 0;
    for (const uint16_t stop : std::span(tile.piece_ends, tile.piece_count))
      end = FindPortably(tile, end[-1], stop, end);
  }
  tile.chunk_count = end - tile.bounds - 1;
}

}  // namespace tokshard
