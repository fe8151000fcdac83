#include "byte_spelling.h"

namespace tokshard {

ByteSpelling::ByteSpelling(std::span<const int32_t> byte_ids, Vocabulary whole_words,
                           CharTable joins, CharTable hazards, std::vector<uint64_t> hazard_sets)
    : byte_ids_(byte_ids.begin(), byte_ids.end()),
      whole_words_(std::move(whole_words)),
      joins_(std::move(joins)),
      hazards_(std::move(hazards)),
      hazard_sets_(std::move(hazard_sets)) {
  Require(byte_ids_.size() == 256, "there are 256 bytes");
  for (uint32_t c = 0x80; c < 0x10000; ++c) {
    Require(std::max(hazards_[c] >> 16, hazards_[c] & 0xFFFF) < hazard_sets_.size() &&
                (joins_[c] & 3) < (c < 0x800 ? 2 : 3),
            "a character's own merges are out of range");
  }
}

bool ByteSpelling::Spell(const Piece& piece, Output& out) const {
  const Text text = piece.text;
  out.Reserve(text.size() + 4);
  if (const int32_t id = whole_words_.empty() ? kNoId : whole_words_.Find(text); id != kNoId) {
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
      const uint32_t hazards = hazards_[c];
      const uint64_t before = hazard_sets_[hazards >> 16] >> (start[opens - 1] & 63) & !opens;
      const uint64_t after = hazard_sets_[hazards & 0xFFFF] >> (*p & 63) & !closes;
      const uint32_t join = joins_[c] & static_cast<uint32_t>((before | after) - 1);
      count -= join & 3;
      ids[count - 1] = last;
      ids[(join >> 2 & 1) + 3 * (join == 0)] = static_cast<int32_t>(join >> 3);
    }
    ids += count;
    spans += count;
  }
  if (all_ids == kNoId) return false;
  out.size = ids - out.ids.data();
  return true;
}

}  // namespace tokshard
