#include "operations/char_map.h"

namespace tokshard {

CharMap::CharMap(CharTable table, Strings replacements, Rewriter::Kind kind, bool vector)
    : table_(std::move(table)),
      replacements_(std::move(replacements)),
      kind_(kind),
      first_bytes_([&](uint8_t byte) { return table_.AnyStartsWith(byte); }, vector),
      shorts_(replacements_.size() + 2, Short{{}, 0, Short::kUnfit}),
      vector_(vector) {
  Require(table_.max() < shorts_.size(), "a character map is out of range");
  for (size_t i = 0; i < replacements_.size(); ++i) shorts_[i + 1].Set(replacements_[i]);
  std::array<uint8_t, 128> to_ascii;
  for (uint32_t c = 0; c < 128; ++c) {
    ascii_shorts_[c] = table_[c] ? shorts_[table_[c]] : Short{{static_cast<char>(c)}, 1, 1};
    to_ascii[c] = ascii_shorts_[c].size == 1 ? Byte(ascii_shorts_[c].bytes[0]) : 0x80;
  }
  to_ascii_ = AsciiTable(to_ascii);
}

void CharMap::Short::Set(Text replacement) {
  size = static_cast<uint8_t>(replacement.copy(bytes.data(), bytes.size()));
  const uint32_t count = CountChars(replacement);
  chars = size == replacement.size() && count <= kMostChars ? static_cast<uint8_t>(count) : kUnfit;
}

const char* CharMap::FindChange(const char* p, const char* end) const {
  while ((p = first_bytes_.Find(p, end)) < end) {
    const char* const at = p;
    if (table_[Decode(p)] != 0) return at;
  }
  return end;
}

#ifdef TOKSHARD_VECTOR
// Rewrites up to `size` bytes, for as long as ASCII gives ASCII, and returns their number.
TOKSHARD_VECTOR size_t CharMap::MapAscii(const char* p, size_t size, char* to) const {
  const AsciiTable table = to_ascii_;  // A copy, which can stay in registers.
  for (size_t i = 0; i < size; i += kByteLanes) {
    const U8s bytes = Load(p + i), mapped = table[bytes];
    Store(to + i, mapped);
    if (AnyTopBit(bytes | mapped))
      return std::min(i + std::countr_zero(Bits(bytes | mapped)), size);
  }
  return size;
}
#endif

// Rewrites up to kStretch bytes. It stops early at a replacement that is no Short, and without
// kSpread also at one that is not exactly one character. Changed and unchanged ASCII takes the same
// steps, so a map of every space or capital costs no branch misses.
template <bool kSpread>
const char* CharMap::MapStretch(const char* p, const char* end, Rewriter& out) const {
  constexpr size_t kStretch = kSpread ? 256 : 2048;
  const size_t stretch = std::min<size_t>(end - p, kStretch);
  const char* const stop = p + stretch;
  char* const begin = out.Room(sizeof(Short) * stretch);
  char* to = begin;
  const Short* const shorts = shorts_.data();
  std::array<uint32_t, kSpread ? Short::kMostChars * kStretch : 0> sources;
  uint32_t old_chars = 0, chars = 0;
  [[maybe_unused]] const char* next_try = vector_ && stretch >= 32 ? p : stop;
  for (; p < stop; ++old_chars) {
#ifdef TOKSHARD_VECTOR
    if (!kSpread && p >= next_try) {
      const auto size = static_cast<uint32_t>(MapAscii(p, stop - p, to));
      p += size, to += size, chars += size;
      // Other characters often come in runs, so after a short try the next one waits.
      next_try = p + std::min<size_t>(size < 16 ? 128 : 1, stop - p);
      if (p == stop) break;
    }
#endif
    const Short* replacement = &ascii_shorts_[Byte(*p) & 0x7F];
    const char* next = p + 1;
    const bool kept = !IsAscii(*p) && (replacement = shorts + table_[Decode(next = p)]) == shorts;
    const uint32_t count = kept ? 1 : replacement->chars;
    if (kSpread ? count == Short::kUnfit : count != 1) break;
    std::memcpy(to, kept ? p : replacement->bytes.data(), kSpread ? sizeof(Short) : 4);
    to += kept ? next - p : replacement->size;
    p = next;
    if constexpr (kSpread) std::fill_n(&sources[chars], Short::kMostChars, old_chars);
    chars += count;
  }
  if constexpr (kSpread) {
    out.Spread(to - begin, {sources.data(), chars}, old_chars);
  } else {
    out.Took(to - begin, chars);
  }
  return p;
}

const Piece* CharMap::TryApply(const Piece& piece, Rewriter& out) {
  const char* const end = End(piece.text);
  const char* p = FindChange(piece.text.data(), end);
  const bool disturbed = Rewriter::Disturbs(piece, kind_);
  if (p == end && !disturbed) return &piece;
  out.Begin(piece, kind_);
  out.Take(Between(piece.text.data(), p));
  while (p < end) {
    const uint32_t value = table_[CharAt(p)];
    if (value == 0 || shorts_[value].chars == 1) {
      p = MapStretch<false>(p, end, out);
    } else if (shorts_[value].chars != Short::kUnfit && !disturbed && !piece.all_inserted) {
      p = MapStretch<true>(p, end, out);
    } else if (value > replacements_.size()) {
      return nullptr;
    } else {
      const Text replacement = replacements_[value - 1];
      replacement.empty() ? out.Skip(1) : out.Expand(replacement);
      p += CharSize(*p);
    }
  }
  return &out.Finish();
}

}  // namespace tokshard
