// Turns token ids into a hash for each word of the text that they spell.
//
// A word's hash is a polynomial in its case-folded characters. So a token changes the hash of the
// word in progress by one multiplication and one addition, which are worked out once for each id,
// and the hash does not depend on where tokens cut the word.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <vector>

namespace tokshard {

using Word = uint32_t;

class WordFinder {
 public:
  // A code point's entry in `characters` is 0 if it ends a word, and else the code point that it
  // folds to, maybe with one of these flags.
  static constexpr uint32_t kIsWholeWord = 1u << 31;
  static constexpr uint32_t kFoldsToSeveral = 1u << 30;  // beside an index into `long_folds`

  // Token i spells the bytes from starts[i] to starts[i + 1]. `long_folds` has series of code
  // points that each end in 0.
  WordFinder(std::span<const uint8_t> bytes, std::span<const int64_t> starts,
             std::span<const uint32_t> characters, std::span<const uint32_t> long_folds)
      : bytes_(bytes.begin(), bytes.end()),
        starts_(starts.begin(), starts.end()),
        characters_(characters.begin(), characters.end()),
        long_folds_(long_folds.begin(), long_folds.end()) {
    CheckStarts(starts, bytes.size());
    if (characters.size() < 0x80) throw std::invalid_argument("the table must cover ASCII");
    for (size_t id = 0; id + 1 < starts_.size(); ++id) steps_.push_back(StepOf(Spelling(id)));
  }

  // The words of the texts that start at `starts` in `ids`. They last until the next call.
  // `word_starts` gets where each text's words start, and where the last text's end.
  template <typename Id>
  std::span<const Word> Find(std::span<const Id> ids, std::span<const int64_t> starts,
                             std::span<int64_t> word_starts) {
    CheckStarts(starts, ids.size());
    if (word_starts.size() != starts.size()) throw std::invalid_argument("each text needs a start");
    size_t count = 0;
    word_starts[0] = 0;
    for (size_t text = 1; text < starts.size(); ++text) {
      count = FindInText(ids.subspan(starts[text - 1], starts[text] - starts[text - 1]), count);
      word_starts[text] = static_cast<int64_t>(count);
    }
    return std::span(words_).first(count);
  }

  static void CheckStarts(std::span<const int64_t> starts, size_t size) {
    if (starts.empty() || starts.front() < 0 || static_cast<size_t>(starts.back()) > size ||
        !std::ranges::is_sorted(starts)) {
      throw std::invalid_argument("the starts must rise, and lie inside the values");
    }
  }

 private:
  static constexpr Word kBase = 0x9E3779B1;

  // What a token does to the hash of the word in progress. A factor of 0 ends that word first.
  struct Step {
    Word factor, addend;
  };
  // No power of kBase is even, so this factor can mark a token that is read byte by byte.
  static constexpr Word kByBytes = 2;

  // A character of which some bytes have been read.
  struct Utf8 {
    uint32_t point = 0;
    int missing = 0;
  };

  std::span<const uint8_t> Spelling(size_t id) const {
    return std::span(bytes_).subspan(starts_[id], starts_[id + 1] - starts_[id]);
  }

  // Calls `take` with the entry of each character that these bytes complete, and with 0 for
  // bytes that are no character.
  template <typename Take>
  void Decode(std::span<const uint8_t> bytes, Utf8& utf8, Take take) const {
    for (const uint8_t byte : bytes) {
      if ((byte & 0xC0) == 0x80 && utf8.missing) {
        utf8.point = utf8.point << 6 | (byte & 0x3F);
        if (--utf8.missing == 0)
          take(utf8.point < characters_.size() ? characters_[utf8.point] : 0);
        continue;
      }
      if (utf8.missing) take(0);
      utf8.missing = byte >= 0xF0 ? 3 : byte >= 0xE0 ? 2 : byte >= 0xC0 ? 1 : 0;
      utf8.point = byte & (0x3F >> utf8.missing);
      if (!utf8.missing) take(byte < 0x80 ? characters_[byte] : 0);
    }
  }

  Word Extended(Word hash, uint32_t entry) const {
    if (!(entry & kFoldsToSeveral)) return hash * kBase + entry;
    for (size_t at = entry ^ kFoldsToSeveral; long_folds_.at(at); ++at) {
      hash = hash * kBase + long_folds_[at];
    }
    return hash;
  }

  // One step serves a token of whole characters in which no word ends after the first letter.
  Step StepOf(std::span<const uint8_t> spelling) const {
    Step step{1, 0};
    bool has_letters = false, is_simple = true;
    Utf8 utf8;
    Decode(spelling, utf8, [&](uint32_t entry) {
      if (entry == 0 && !has_letters) {
        step.factor = 0;
      } else if (entry == 0 || (entry & (kIsWholeWord | kFoldsToSeveral))) {
        is_simple = false;
      } else {
        has_letters = true;
        step = {step.factor * kBase, Extended(step.addend, entry)};
      }
    });
    const bool continues_character = !spelling.empty() && (spelling[0] & 0xC0) == 0x80;
    return is_simple && !utf8.missing && !continues_character ? step : Step{kByBytes, 0};
  }

  // Appends to the first `count` of `words_`, and returns the new count. A hash of 0 means that no
  // word is in progress. There is always room for one word for each token that is left, and one.
  template <typename Id>
  size_t FindInText(std::span<const Id> ids, size_t count) {
    Word* words = Room(count + ids.size() + 1);
    const Step* const steps = steps_.data();
    const size_t known = steps_.size();
    Word hash = 0;
    Utf8 utf8;
    for (size_t at = 0; at < ids.size(); ++at) {
      const size_t id = static_cast<std::make_unsigned_t<Id>>(ids[at]);
      const Step step = id < known ? steps[id] : Step{0, 0};
      if (step.factor != kByBytes) [[likely]] {
        const Word factor = utf8.missing ? 0 : step.factor;
        words[count] = hash;
        count += (factor == 0) & (hash != 0);
        hash = hash * factor + step.addend;
        utf8.missing = 0;
        continue;
      }
      const auto spelling = Spelling(id);
      words = Room(count + (ids.size() - at) + 2 * spelling.size() + 1);
      Decode(spelling, utf8, [&](uint32_t entry) {
        if (entry != 0 && !(entry & kIsWholeWord)) {
          hash = Extended(hash, entry);
          return;
        }
        if (hash) words[count++] = hash;
        if (entry) words[count++] = entry ^ kIsWholeWord;
        hash = 0;
      });
    }
    if (hash) words[count++] = hash;
    return count;
  }

  Word* Room(size_t size) {
    if (words_.size() < size) words_.resize(size + size / 2);
    return words_.data();
  }

  std::vector<uint8_t> bytes_;
  std::vector<int64_t> starts_;
  std::vector<uint32_t> characters_, long_folds_;
  std::vector<Step> steps_;
  std::vector<Word> words_;
};

// The last step of SplitMix64.
inline uint64_t Scrambled(uint64_t value) {
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

// Calls `take` with a hash of each run of kLength words.
template <size_t kLength, typename Take>
void ForEachRun(std::span<const Word> words, Take take) {
  uint64_t sum = 0, weight_of_first = 1;
  if (words.size() < kLength) return;
  for (size_t at = 0; at + 1 < kLength; ++at) {
    sum = sum * kGoldenRatio + words[at];
    weight_of_first *= kGoldenRatio;
  }
  for (size_t at = kLength - 1; at < words.size(); ++at) {
    sum = sum * kGoldenRatio + words[at];
    take(Scrambled(sum));
    sum -= weight_of_first * words[at + 1 - kLength];
  }
}

}  // namespace tokshard
