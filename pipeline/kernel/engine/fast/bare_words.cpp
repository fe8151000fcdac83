#include "fast/bare_words.h"

namespace tokshard {

BareWords::BareWords(Pipeline& pipeline, size_t level, std::span<const uint8_t> special_bytes,
                     bool vector)
    : special_([&](uint8_t byte) { return byte >= special_bytes.size() || special_bytes[byte]; },
               vector) {
  char ordinary = 'a';
  while (special_.Has(ordinary)) {
    if (++ordinary > 'z') return;
  }
  pipeline.limits().Reset(0);
  for (size_t byte = 0; byte < openings_.size(); ++byte) {
    const bool opens = special_.Has(static_cast<char>(byte));
    if (opens && (byte >= 0x80 || special_bytes[byte] == kNoOpening)) continue;
    std::array<char, 2 + kPadding> sample{static_cast<char>(byte), ordinary};
    Opening& opening = openings_[byte];
    opening.size = opens;
    size_t words = 0;
    pipeline.RunOperations(
        level, pipeline.listing_level(), Piece{{&sample[!opens], 1 + size_t{opens}}},
        [&](const Piece& word) {
          const size_t size = word.text.size() - 1;
          opening.is_known = ++words == 1 && size <= opening.head.text.size();
          if (!opening.is_known) return;
          opening.head.size = static_cast<uint8_t>(word.text.copy(opening.head.text.data(), size));
          for (size_t i = 0; i < size; ++i) {
            opening.head.sources[i] = static_cast<uint8_t>(
                word.origin(CountChars(word.text.substr(0, i + 1)) - 1).start());
          }
        });
  }
}

}  // namespace tokshard
