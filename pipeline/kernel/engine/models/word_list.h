// Many short words in one buffer, and their tokens. A model can then work in a few long loops over
// all of them, in which no step waits for the one before and no branch depends on a word's length.
#pragma once

#include <array>

#include "text/token_buffer.h"

namespace tokshard {

class WordList {
 public:
  static constexpr size_t kLongestWord = 255, kMostBytes = 65000;
  static constexpr char kGap = '\xFE';  // Stands before and after each word. UTF-8 never has it.

  WordList() {
    text_.Reserve(kMostBytes + kPadding);
    sources_.Reserve(kMostBytes + kPadding);
    starts_.Reserve(kMostBytes);
    text_[0] = kGap;
    starts_[0] = 1;
  }

  size_t count() const { return count_; }
  Text text() const { return {text_.data(), starts_[count_]}; }  // It is padded.
  uint32_t start(size_t word) const { return starts_[word]; }
  uint32_t size(size_t word) const { return starts_[word + 1] - starts_[word] - 1; }
  Text operator[](size_t word) const { return {&text_[start(word)], size(word)}; }

  // For each byte of text(), its *source*: the number of the chunk's character that it came from.
  const uint8_t* sources() const { return sources_.data(); }
  ShortSpan SpanOf(size_t start, size_t end) const {
    return {sources_[start], static_cast<uint8_t>(sources_[end - 1] + 1)};
  }

  void Truncate(size_t count) { count_ = count; }

  // `word` came from a chunk of at most 255 bytes, and has no inserted text. Returns false if there
  // is no room for it.
  bool Add(const Piece& word) {
    const size_t start = starts_[count_], size = word.text.size();
    if (size > kLongestWord || start + size >= kMostBytes) return false;
    const char* const from = word.text.data();
    char* const text = &text_[start];
    uint8_t* const sources = &sources_[start];
    size_t at = 0;
    int32_t index = 0;
    for (; at < size && (word.origins || word.first + index < word.least); ++index) {
      std::memcpy(text + at, from + at, 4);
      std::memset(sources + at, static_cast<int>(word.origin(index).start()), 4);
      at += CharSize(from[at]);
    }
    Finish(start + at, Between(from + at, End(word.text)), word.first + index);
    return true;
  }

  // The first few bytes of a word, with their sources.
  struct Head {
    std::array<char, 8> text{};
    std::array<uint8_t, 8> sources{};
    uint8_t size = 0;
  };

  // The same for a word that is `head` and then `rest`, whose characters came from `first` onwards.
  bool Add(const Head& head, Text rest, int32_t first) {
    const size_t start = starts_[count_], size = head.size + rest.size();
    if (size > kLongestWord || start + size >= kMostBytes) return false;
    std::memcpy(&text_[start], head.text.data(), head.text.size());
    std::memcpy(&sources_[start], head.sources.data(), head.sources.size());
    Finish(start + head.size, rest, first);
    return true;
  }

 private:
  // Writes the end of a word at `start`.
  void Finish(size_t start, Text rest, int32_t first) {
    char* const text = &text_[start];
    uint8_t* const sources = &sources_[start];
    uint64_t last = static_cast<int64_t>(first) - 1;
    for (size_t at = 0; at < rest.size(); at += 8) {
      // The multiplication sums the bytes up to each, which counts the characters.
      const uint64_t bytes = Load64(&rest[at]), counted = (CharStarts(bytes) + last) * kLowBits;
      std::memcpy(text + at, &bytes, 8);
      std::memcpy(sources + at, &counted, 8);
      last = counted >> 56;
    }
    text[rest.size()] = kGap;
    starts_[++count_] = static_cast<uint16_t>(start + rest.size() + 1);
  }

  Buffer<char> text_;
  Buffer<uint8_t> sources_;
  Buffer<uint16_t> starts_;
  size_t count_ = 0;
};

// The tokens of word w are those from bounds[w] up to bounds[w + 1]. A word has no more tokens than
// bytes. A word with the id kNoId among them is *declined*: it needs Model::Encode.
struct WordTokens {
  WordTokens() {
    ids.Reserve(WordList::kMostBytes + kPadding);
    spans.Reserve(WordList::kMostBytes + kPadding);
    bounds.Reserve(WordList::kMostBytes);
  }

  Buffer<int32_t> ids;
  Buffer<ShortSpan> spans;
  Buffer<uint16_t> bounds;
};

}  // namespace tokshard
