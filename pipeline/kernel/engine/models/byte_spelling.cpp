#include "models/byte_spelling.h"

namespace tokshard {
namespace {

constexpr uint32_t kHazardCount = 1 << 10;

uint16_t Sketch(Text word) {
  const size_t ends =
      Byte(word.front()) << 16 | Byte(word[word.size() / 2]) << 8 | Byte(word.back());
  return static_cast<uint16_t>((word.size() << 24 | ends) * 0x9E3779B97F4A7C15 >> 48);
}

}  // namespace

ByteSpelling::ByteSpelling(std::span<const int32_t> byte_ids, const Strings& whole_words,
                           std::span<const int32_t> whole_ids, CharTable joins,
                           std::vector<uint64_t> hazards)
    : byte_ids_(byte_ids.begin(), byte_ids.end()),
      whole_words_(whole_words, whole_ids),
      joins_(std::move(joins)),
      hazards_(std::move(hazards)) {
  Require(byte_ids_.size() == 256, "there are 256 bytes");
  for (uint32_t c = 0x80; c < 0x10000; ++c) {
    Require((joins_[c] & 3) < (c < 0x800 ? 2 : 3), "a character has too many merges of its own");
  }
  hazards_.resize(2 * kHazardCount);
  for (size_t i = 0; i < whole_words.size(); ++i) {
    if (!whole_words[i].empty()) whole_sketches_.set(Sketch(whole_words[i]));
  }
}

bool ByteSpelling::Spell(const Piece& original, TokenBuffer& out) const {
  const Piece piece = original;  // A copy stays in registers while tokens are stored.
  const Text text = piece.text;
  out.Reserve(text.size() + 4);
  if (const int32_t id = whole_sketches_[Sketch(text)] ? whole_words_.Find(text) : kNoId;
      id != kNoId) {
    out.Add(id, SpanOf(piece, 0, CountChars(text) - 1));
    return true;
  }
  const int32_t* const byte_ids = byte_ids_.data();
  int32_t* ids = &out.ids[out.size];
  Span* spans = out.offset(out.size);
  int32_t all_ids = 0;
  uint32_t index = 0;
  for (const char* p = text.data(); p < End(text); ++index) {
    const Span span = SpanOf(piece, index, index);
    all_ids |= ids[0] = byte_ids[Byte(*p)];
    spans[0] = span;
    if (IsAscii(*p)) {
      ++ids, ++spans, ++p;
      continue;
    }
    const char* const start = p;
    const uint32_t c = Decode(p);
    size_t count = p - start;
    all_ids |= ids[1] = byte_ids[Byte(start[1])];
    spans[1] = spans[2] = spans[3] = span;
    const int32_t last = byte_ids[Byte(p[-1])];
    all_ids |= last;
    if (count == 4) {
      all_ids |= ids[2] = byte_ids[Byte(start[2])];
      ids[3] = last;
    } else {
      // With no branch, since neighbouring characters differ in how they join.
      const bool opens = start == text.data(), closes = p == End(text);
      uint32_t join = joins_[c];
      const uint64_t* const hazards = &hazards_[2 * (join / 8 % kHazardCount)];
      const uint64_t before = hazards[0] >> (start[opens - 1] & 63) & !opens;
      const uint64_t after = hazards[1] >> (*p & 63) & !closes;
      join &= static_cast<uint32_t>((before | after) - 1);
      count -= join & 3;
      ids[count - 1] = last;
      ids[join == 0 ? 3 : join >> 2 & 1] = static_cast<int32_t>(join >> 13);
    }
    ids += count;
    spans += count;
  }
  if (all_ids == kNoId) return false;
  out.size = ids - out.ids.data();
  return true;
}

}  // namespace tokshard
