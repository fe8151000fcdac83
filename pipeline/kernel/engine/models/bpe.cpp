#include "models/bpe.h"

namespace tokshard {

namespace {

constexpr uint32_t kHazardCount = 1 << 10;

// The character of two or three bytes at p, with no branch, since the two often alternate.
uint32_t ShortCharAt(const char* p) {
  const uint32_t two = (Byte(p[0]) & 0x1F) << 6 | (Byte(p[1]) & 0x3F);
  const uint32_t is_three = -static_cast<uint32_t>(Byte(p[0]) >= 0xE0);
  return (two << (6 & is_three) | (Byte(p[2]) & 0x3F & is_three)) & 0xFFFF;
}

// From a value of an alphabet's table.
uint32_t IdOrUnspelled(uint32_t value) { return value ? value - 1 : Rounds::kUnspelled; }

}  // namespace

Bpe::Bpe(Alphabet alphabet, MergeTable table, Trie whole_words, bool shared_ids,
         std::optional<ByteSpelling> byte_spelling, bool vector)
    : alphabet_(std::move(alphabet)),
      table_(std::move(table)),
      whole_words_(std::move(whole_words)),
      byte_spelling_(std::move(byte_spelling)) {
  Require(alphabet_.ids.size() == 4, "an alphabet has four tables");
  if (byte_spelling_) {
    Require(byte_spelling_->byte_ids.size() == 256, "there are 256 bytes");
    for (uint32_t c = 0x80; c < 0x10000; ++c) {
      Require((byte_spelling_->joins[c] & 3) < (c < 0x800 ? 2 : 3),
              "a character has too many merges of its own");
    }
    byte_spelling_->hazards.resize(2 * kHazardCount);
  }
  const bool has_affix = !alphabet_.prefix.empty() || !alphabet_.suffix.empty();
  if (shared_ids || (has_affix && alphabet_.byte_tokens.any())) return;
  std::array<uint32_t, 256> byte_ids;
  for (uint32_t byte = 0; byte < 256; ++byte) {
    const uint32_t known = byte < 0x80 ? alphabet_.ids[1][byte] : 0;
    const uint32_t fallback = alphabet_.byte_tokens[static_cast<char>(byte)] + 1;
    byte_ids[byte] = IdOrUnspelled(byte_spelling_ ? byte_spelling_->byte_ids[byte] + 1
                                   : known        ? known
                                                  : fallback);
  }
  rounds_.emplace(table_.view(), byte_ids, vector);
}

// Offsets are running sums of lengths, as in the reference. So they are too early after a dropped
// character, and can pass the word's end where byte fallback spells the prefix or the suffix too.
void Bpe::Spell(Text text, ModelTokens& out) const {
  out.tokens.reserve(CountChars(text));  // For a very long word, growing would cost fresh memory.
  uint32_t position = 0;
  auto add = [&](int32_t id, size_t size) {
    out.tokens.emplace_back(id, position, position + size);
    position += static_cast<uint32_t>(size);
  };
  size_t unknown_size = 0;  // An unknown token waits for the next known character.
  auto add_unknown = [&] {
    if (unknown_size > 0) add(UnknownId(*alphabet_.unknown), unknown_size);
    unknown_size = 0;
  };
  for (const char* p = text.data(); p < End(text);) {
    const char* const start = p;
    const uint32_t c = Decode(p);
    const bool first = start == text.data(), last = p == End(text);
    if (const uint32_t known = alphabet_.ids[!first + 2 * last][c]) {
      add_unknown();
      add(static_cast<int32_t>(known - 1), p - start);
      continue;
    }
    const std::array<Text, 3> spelling = {first ? Text() : alphabet_.prefix, Between(start, p),
                                          last ? alphabet_.suffix : Text()};
    if (std::all_of(spelling.begin(), spelling.end(),
                    [&](Text bytes) { return alphabet_.byte_tokens.Spells(bytes); })) {
      for (Text bytes : spelling) {
        for (char byte : bytes) add(alphabet_.byte_tokens[byte], 1);
      }
      if (position > std::min<size_t>(64 * text.size() + 1024, INT32_MAX))
        throw RowFailure("the model's affixes are too long");
    } else if (alphabet_.unknown) {
      if (!alphabet_.fuse_unknown) add_unknown();
      unknown_size += p - start;
    } else {
      out.dropped.push_back(static_cast<uint32_t>(start - text.data()));
    }
  }
  add_unknown();
}

void Bpe::Encode(Text text, ModelTokens& out) {
  if (const int32_t id = IdOf(whole_words_.Find(text)); id != kNoId) {
    out.tokens.emplace_back(id, 0, text.size());
  } else {
    Spell(text, out);
    merges_.Apply(table_.view(), out.tokens);
  }
}

size_t Bpe::WorkingBytes(Text text) const {
  constexpr size_t kBytesEach = kBytesPerToken + Merges::kBytesPerToken;
  if (!alphabet_.byte_tokens.any()) return CountChars(text) * kBytesEach;
  size_t tokens = alphabet_.suffix.size() + 8;  // The first and the last character may differ.
  for (const char* p = text.data(); p < End(text); p += CharSize(*p)) {
    tokens += alphabet_.ids[1][CharAt(p)] ? 1 : alphabet_.prefix.size() + CharSize(*p);
  }
  return tokens * kBytesEach;
}

// For a byte-level model: makes each character's own merges, where no neighbour could interfere.
void Bpe::JoinAhead(const char* text, std::span<const uint16_t> chars) {
  const uint64_t* const all_hazards = byte_spelling_->hazards.data();
  // The lookups come first, in a loop so short that many are in flight at once.
  Rounds::Join* end = joins_.data();
  for (size_t i = 0; i < chars.size(); ++i) {
    joins_[i].id = byte_spelling_->joins[ShortCharAt(text + chars[i])];
  }
  for (size_t i = 0; i < chars.size(); ++i) {
    const uint16_t start = chars[i];
    const char* const p = text + start;
    if (Byte(*p) >= 0xF0) continue;
    const uint32_t join = joins_[i].id, merges = join & 3;
    const uint64_t* const hazards = all_hazards + 2 * (join / 8 % kHazardCount);
    const char next = p[2 + (Byte(*p) >= 0xE0)];
    const uint64_t hazard = hazards[0] >> (p[-1] & 63) | hazards[1] >> (next & 63);
    *end = {static_cast<uint16_t>(start + (join >> 2 & 1)), static_cast<uint16_t>(merges + 1),
            join >> 13};
    end += (merges != 0) & ~hazard;
  }
  rounds_->JoinChars({joins_.data(), end});
}

// For any other model: gives each character its token. One that has none stays as bytes.
void Bpe::JoinChars(const WordList& words, std::span<const uint16_t> chars) {
  const char* const text = words.text().data();
  Rounds::Join* end = joins_.data();
  for (const uint16_t start : chars) {
    const char* const p = text + start;
    const bool is_four = Byte(*p) >= 0xF0;
    const uint32_t known = alphabet_.ids[1][is_four ? CharAt(p) : ShortCharAt(p)];
    *end = {start, static_cast<uint16_t>(2 + (Byte(*p) >= 0xE0) + is_four), known - 1};
    end += known != 0;
  }
  rounds_->JoinChars({joins_.data(), end});

  // Those were the tokens for the middle of a word.
  if (alphabet_.prefix.empty() && alphabet_.suffix.empty()) return;
  for (size_t i = 0; i < words.count(); ++i) {
    const Text word = words[i];
    for (const char* p : {word.data(), Previous(End(word))}) {
      const auto size = static_cast<uint16_t>(CharSize(*p));
      const CharTable& ids = alphabet_.ids[(p != word.data()) + 2 * (p + size == End(word))];
      rounds_->JoinAny({static_cast<uint16_t>(p - text), size, IdOrUnspelled(ids[CharAt(p)])});
    }
  }
}

void Bpe::EncodeWords(const WordList& words, WordTokens& out) {
  if (!rounds_) return Model::EncodeWords(words, out);
  const std::span<const uint16_t> chars = rounds_->Begin(words);
  joins_.Reserve(chars.size() + 1);
  byte_spelling_ ? JoinAhead(words.text().data(), chars) : JoinChars(words, chars);
  const Trie& whole_words = byte_spelling_ ? byte_spelling_->whole_words : whole_words_;
  for (size_t i = 0; i < words.count() && whole_words.root()->base != 0; ++i) {
    if (const uint32_t id = whole_words.Find(words[i]); id != Trie::kNoValue) {
      rounds_->JoinAny(
          {static_cast<uint16_t>(words.start(i)), static_cast<uint16_t>(words.size(i)), id});
    }
  }
  rounds_->Finish(words, out);
}

std::vector<int32_t> FinalPairs(const MergeTable& table, const CharTable& alphabet,
                                const Strings& tokens) {
  std::vector<int32_t> pairs;
  std::vector<Token> spelled;
  Merges merges;
  for (size_t i = 0; i < tokens.size(); ++i) {
    spelled.clear();
    for (const char* p = tokens[i].data(); p < End(tokens[i]);) {
      spelled.emplace_back(IdOrUnspelled(alphabet[Decode(p)]), 0, 0);
    }
    const auto [left, right] = merges.Apply(table.view(), spelled);
    pairs.push_back(spelled.size() == 1 ? left : kNoId);
    pairs.push_back(spelled.size() == 1 ? right : kNoId);
  }
  return pairs;
}

}  // namespace tokshard
