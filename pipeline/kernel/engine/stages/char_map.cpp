#include "stages/char_map.h"

namespace tokshard {

CharMap::CharMap(CharTable table, Strings replacements, Rewriter::Kind kind, bool vector)
    : table_(std::move(table)),
      replacements_(std::move(replacements)),
      kind_(kind),
      first_bytes_([&](uint8_t byte) { return table_.AnyStartsWith(byte); }, vector),
      swaps_(replacements_.size() + 2, Swap{{}, 0, Swap::kUnfit}),
      vector_(vector) {
  Require(table_.max() < swaps_.size(), "a character map is out of range");
  for (size_t i = 0; i < replacements_.size(); ++i) swaps_[i + 1] = SwapFor(replacements_[i]);
  std::array<uint8_t, 128> to_ascii;
  for (uint32_t c = 0; c < 128; ++c) {
    ascii_swaps_[c] = table_[c] ? swaps_[table_[c]] : Swap{{static_cast<char>(c)}, 1, 1};
    to_ascii[c] = ascii_swaps_[c].size == 1 ? Byte(ascii_swaps_[c].bytes[0]) : 0x80;
  }
  to_ascii_ = AsciiTable(to_ascii);
}

CharMap::Swap CharMap::SwapFor(Text replacement) {
  Swap swap{};
  swap.size = static_cast<uint8_t>(replacement.copy(swap.bytes.data(), swap.bytes.size()));
  const uint32_t chars = CountChars(replacement);
  const bool fits = swap.size == replacement.size() && chars <= Swap::kMostChars;
  swap.chars = fits ? static_cast<uint8_t>(chars) : Swap::kUnfit;
  return swap;
}

const char* CharMap::FindChange(const char* p, const char* end) const {
  while ((p = first_bytes_.Find(p, end)) < end) {
    const char* const at = p;
    if (table_[Decode(p)] != 0) return at;
  }
  return end;
}

#if TOKSHARD_X86
// Rewrites up to `size` bytes, for as long as ASCII gives ASCII, and returns their number.
TOKSHARD_AVX2 size_t CharMap::SwapAscii(const char* p, size_t size, char* to) const {
  const AsciiTable table = to_ascii_;  // A copy, which no store can change.
  for (size_t i = 0; i < size; i += 32) {
    const __m256i bytes = Load256(p + i), swapped = table.LookUp(bytes);
    Store256(to + i, swapped);
    if (const uint32_t others = Bits(bytes | swapped))
      return std::min(i + std::countr_zero(others), size);
  }
  return size;
}
#endif

// Rewrites up to kStretch bytes. It stops early at a replacement that is no Swap, and without
// kSpread also at one that is not exactly one character. Changed and unchanged ASCII takes the same
// steps, so a map of every space or capital costs no branch misses.
template <bool kSpread>
const char* CharMap::SwapStretch(const char* p, const char* end, Rewriter& out) const {
  constexpr size_t kStretch = kSpread ? 256 : 2048;
  const size_t stretch = std::min<size_t>(end - p, kStretch);
  const char* const stop = p + stretch;
  char* const begin = out.Room(sizeof(Swap) * stretch);
  char* to = begin;
  const Swap* const swaps = swaps_.data();
  std::array<uint32_t, kSpread ? Swap::kMostChars * kStretch : 0> sources;
  uint32_t old_chars = 0, chars = 0;
  [[maybe_unused]] const char* next_try = vector_ && stretch >= 32 ? p : stop;
  for (; p < stop; ++old_chars) {
#if TOKSHARD_X86
    if (!kSpread && p >= next_try) {
      const auto size = static_cast<uint32_t>(SwapAscii(p, stop - p, to));
      p += size, to += size, chars += size;
      // Other characters often come in runs, so after a short try the next one waits.
      next_try = p + std::min<size_t>(size < 16 ? 128 : 1, stop - p);
      if (p == stop) break;
    }
#endif
    const Swap* swap = &ascii_swaps_[Byte(*p) & 0x7F];
    const char* next = p + 1;
    const bool kept = !IsAscii(*p) && (swap = swaps + table_[Decode(next = p)]) == swaps;
    const uint32_t count = kept ? 1 : swap->chars;
    if (kSpread ? count == Swap::kUnfit : count != 1) break;
    std::memcpy(to, kept ? p : swap->bytes.data(), kSpread ? sizeof(Swap) : 4);
    to += kept ? next - p : swap->size;
    p = next;
    if constexpr (kSpread) std::fill_n(&sources[chars], Swap::kMostChars, old_chars);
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
    if (value == 0 || swaps_[value].chars == 1) {
      p = SwapStretch<false>(p, end, out);
    } else if (swaps_[value].chars != Swap::kUnfit && !disturbed && !piece.all_inserted) {
      p = SwapStretch<true>(p, end, out);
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
