#include "fast/shortcut.h"

namespace tokshard {

Shortcut::Shortcut(Pipeline& pipeline, RowWriter& writer, TokenBuffer& out, size_t level,
                   std::optional<Cuts> cuts, std::span<const uint8_t> special_bytes, bool cached,
                   bool vector)
    : Bypass(level),
      pipeline_(pipeline),
      writer_(writer),
      out_(out),
      cuts_(std::move(cuts)),
      cached_(cached),
      cache_(vector),
      misses_(pipeline, level, BareWords(pipeline, level, special_bytes, vector), out) {}

void Shortcut::Clear() {
  tile_->size = tile_->piece_count = 0;
  items_.clear();
  origins_.clear();
}

// `piece` fits the tile.
void Shortcut::Gather(const Piece& piece, int32_t word) {
  Tile& tile = *tile_;
  CopyPadded(piece.text, tile.text + tile.size);
  tile.size += piece.text.size();
  const auto end = tile.piece_ends[tile.piece_count++] = static_cast<uint16_t>(tile.size);
  Item& item = items_.emplace_back(Item::kPiece, end, piece.first, Span{piece.least, 0}, word);
  if (!piece.origins) return;
  item.kind = Item::kPieceWithOrigins;
  item.first = static_cast<int32_t>(origins_.size());
  origins_.insert(origins_.end(), piece.origins, piece.origins + CountPaddedChars(piece.text));
}

// A piece that is longer than a tile is divided at its cuts.
void Shortcut::AddToEmptyTile(const Piece& piece, int32_t word) {
  Slicer slice(piece);
  for (Text rest = piece.text; !rest.empty();) {
    Flush();
    if (writer_.failure()) throw RowFailure(*writer_.failure());
    auto is_cut = [&](size_t at) { return cuts_ && cuts_->IsCut(rest, &rest[at]); };
    size_t size = std::min(rest.size(), Tile::kMostBytes);
    while (size > 0 && size < rest.size() && !is_cut(size)) --size;
    if (size > 0) {
      Gather(slice(rest.substr(0, size)), word);
    } else {
      // Not even one chunk fits.
      for (size = Tile::kMostBytes; size < rest.size() && !is_cut(size);) ++size;
      const size_t from = out_.size;
      pipeline_.EncodeFrom(level, slice(rest.substr(0, size)));
      out_.SetWords(from, word);
    }
    rest.remove_prefix(size);
  }
}

void Shortcut::AddToken(int32_t id, Span span, int32_t word) {
  if (items_.size() >= kMostItems) Flush();
  items_.emplace_back(Item::kToken, 0, id, span, word);
}

[[gnu::noinline]] void Shortcut::WriteUncached(Text chunk, int32_t& first) {
  try {
    if (!writer_.failure()) {
      const size_t from = out_.size;
      pipeline_.EncodeFrom(level, Piece{chunk});
      for (Span& span : std::span(out_.offset(from), out_.size - from))
        span = {span.start + first, span.end + first};
    }
  } catch (const RowFailure& failure) {
    writer_.Fail(failure.what());
  }
  first += static_cast<int32_t>(CountChars(chunk));
}

inline void Shortcut::WritePiece(const Item& item, size_t& chunk) {
  const Tile& tile = *tile_;
  const size_t from = out_.size;
  // With origins, spans first count the piece's characters, and are moved to the row afterwards.
  ChunkCache::Progress progress{chunk, item.kind == Item::kPiece ? item.first : 0};
  while (true) {
    if (cached_) cache_.Copy(tile, item.end, progress, out_);
    if (tile.bounds[progress.chunk] == item.end) break;
    WriteUncached(tile[progress.chunk++], progress.first);
  }
  chunk = progress.chunk;

  if (!out_.with_offsets) return;
  Span* span = out_.offset(from);
  Span* const end = out_.offset(out_.size);
  if (item.kind == Item::kPieceWithOrigins) {
    const Origin* const origins = &origins_[item.first];
    for (; span < end; ++span) {
      *span = {static_cast<int32_t>(origins[span->start].start()),
               static_cast<int32_t>(origins[span->end - 1].end())};
    }
  } else if (item.first < item.span.start) {
    for (; span < end && span->start < item.span.start; ++span)
      *span = {item.span.start, std::max(span->end, item.span.start + 1)};
  }
}

void Shortcut::Flush() {
  if (items_.empty()) return;
  const RowLimits::Pause pause(pipeline_.limits());
  Tile& tile = *tile_;
  std::memset(tile.text + tile.size, 0, 64);
  if (cuts_) {
    cuts_->Find(tile);
  } else {
    tile.bounds[0] = 0;
    std::copy_n(tile.piece_ends, tile.chunk_count = tile.piece_count, tile.bounds + 1);
  }
  if (cached_) misses_.Resolve(tile, cache_.Locate(tile), cache_);

  size_t chunk = 0;
  for (const Item& item : items_) {
    const size_t from = out_.size;
    if (item.kind == Item::kToken) {
      out_.Reserve(1);
      out_.Add(item.first, item.span);
    } else {
      WritePiece(item, chunk);
    }
    out_.SetWords(from, item.word);
    for (size_t i = 0; i < item.rows_ended; ++i) writer_.EndRow();
  }
  Clear();
}

}  // namespace tokshard
