// The fast layer. It cuts text into *chunks*, whose tokens depend on their own text alone, and
// copies each chunk's tokens from the cache.
//
// Pieces are gathered into a tile, from as many rows as fit, so that short rows cost no more than
// long ones. A tile takes four passes: find its cuts; find each chunk's record; make the records
// that are missing; and write the tokens. So each pass knows its addresses ahead, and none waits
// for memory.
#pragma once

#include "fast/cuts.h"
#include "fast/misses.h"
#include "row_writer.h"

namespace tokshard {

class Shortcut final : public Bypass {
 public:
  // Without `cuts`, a piece is one chunk. Without `cached`, no chunk is remembered.
  Shortcut(Pipeline& pipeline, RowWriter& writer, TokenBuffer& out, size_t level,
           std::optional<Cuts> cuts, std::span<const uint8_t> special_bytes, bool cached,
           bool vector);

  void AddPiece(const Piece& piece, int32_t word) override {
    if (piece.text.size() > Tile::kMostBytes - tile_->size || items_.size() >= kMostItems)
        [[unlikely]] {
      return AddToEmptyTile(piece, word);
    }
    Gather(piece, word);
  }

  void AddToken(int32_t id, Span span, int32_t word) override;

  void Expect(const char* upcoming) { tile_->upcoming = upcoming; }

  // Ends the current row after all that has been added.
  void EndRow() {
    if (items_.empty()) return writer_.EndRow();
    ++items_.back().rows_ended;
  }

  void Flush() override;
  void Clear();

 private:
  static constexpr size_t kMostItems = 2048;

  // A piece or an added token that waits for its turn to be written.
  struct Item {
    enum Kind : uint16_t { kPiece, kPieceWithOrigins, kToken };

    Item(Kind kind, uint16_t end, int32_t first, Span span, int32_t word)
        : kind(kind), end(end), first(first), span(span), word(word) {}

    Kind kind;
    uint16_t end;   // Of a piece, in the tile.
    int32_t first;  // As in Piece; or where its origins start in `origins_`; or a token's id.
    Span span;      // A token's span. A piece has its `least` as the start.
    int32_t word;
    size_t rows_ended = 0;  // After it.
  };

  void Gather(const Piece& piece, int32_t word);
  void AddToEmptyTile(const Piece& piece, int32_t word);
  void WritePiece(const Item& item, size_t& chunk);
  void WriteUncached(Text chunk, int32_t& first);

  Pipeline& pipeline_;
  RowWriter& writer_;
  TokenBuffer& out_;
  std::optional<Cuts> cuts_;
  bool cached_;
  ChunkCache cache_;
  Misses misses_;

  std::unique_ptr<Tile> tile_{new Tile};  // Not zeroed: few of its pages may be needed.
  std::vector<Item> items_;
  std::vector<Origin> origins_;
};

}  // namespace tokshard
