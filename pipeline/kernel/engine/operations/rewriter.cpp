#include "operations/rewriter.h"

namespace tokshard {
namespace {

void CopyOrigins(const Piece& from, uint32_t index, uint32_t count, Origin* to) {
  if (from.origins) {
    std::copy_n(from.origins + index, count, to);
    return;
  }
  const int32_t first = from.first + static_cast<int32_t>(index), least = from.least;
  for (int32_t i = 0; i < static_cast<int32_t>(count); ++i)
    to[i] = Origin::Of(std::max(first + i, least));
}

}  // namespace

void Rewriter::Begin(const Piece& old, Kind kind) {
  old_ = old;
  old_chars_ = UINT32_MAX;
  size_ = chars_ = next_ = base_ = 0;
  text_counted_ = origins_counted_ = RowLimits::kSmall;
  in_step_ = true;
  disturbed_ = false;
  if (!Disturbs(old, kind)) return;

  old_chars_ = CountChars(old.text);
  if (!old.all_inserted) {
    const char* inserted_end = old.text.data();
    for (uint32_t i = 0; i < old_chars_ && old.origins[i].empty(); ++i)
      inserted_end += CharSize(*inserted_end);
    Take(Between(old.text.data(), inserted_end));
  }
  disturbed_ = true;
}

// Whether giving the next new character the origin of old character `index` keeps the two in step.
bool Rewriter::InStep(uint32_t index) {
  if (chars_ == 0 && in_step_) base_ = index;
  return in_step_ && index == base_ + chars_;
}

Origin* Rewriter::AppendOrigins(uint32_t chars) {
  if (size_t{chars_} + chars > origins_counted_) [[unlikely]] {
    origins_counted_ = size_t{chars_} + chars + RowLimits::kSmall;
    limits_.Hold(&origins_, origins_counted_ * sizeof(Origin));
  }
  origins_.Reserve(size_t{chars_} + chars, in_step_ ? 0 : chars_);
  if (in_step_) CopyOrigins(old_, base_, chars_, origins_.data());
  in_step_ = false;
  chars_ += chars;
  return origins_.data() + (chars_ - chars);
}

Origin Rewriter::TakeOrigin() {
  if (old_.all_inserted) return Origin::Before(old_.source_start);
  if (next_ == old_chars_) {
    throw RowFailure(
        "a Replace or Prepend normalizer puts text before the first character, and the reference "
        "crashes on the rewrite that follows");
  }
  return old_.origin(next_++);
}

void Rewriter::Lengthen(size_t bytes) {
  size_ += bytes;
  if (size_ > old_.text.size()) limits_.CheckGrowth(size_ - old_.text.size());
}

void Rewriter::Took(size_t bytes, uint32_t chars) {
  if (chars == 0) return;
  Lengthen(bytes);
  if (disturbed_) {
    std::generate_n(AppendOrigins(chars), chars, [&] { return TakeOrigin(); });
    return;
  }
  if (InStep(next_)) {
    chars_ += chars;
  } else {
    CopyOrigins(old_, next_, chars, AppendOrigins(chars));
  }
  next_ += chars;
}

void Rewriter::Spread(size_t bytes, std::span<const uint32_t> sources, uint32_t old_chars) {
  Lengthen(bytes);
  std::transform(sources.begin(), sources.end(),
                 AppendOrigins(static_cast<uint32_t>(sources.size())),
                 [old = old_, next = next_](uint32_t source) { return old.origin(next + source); });
  next_ += old_chars;
}

void Rewriter::Insert(Text text) {
  if (text.empty()) return;
  std::memcpy(Room(text.size()), text.data(), text.size());
  Lengthen(text.size());
  const uint32_t chars = CountChars(text);
  if (next_ == 0 || old_.all_inserted) {
    std::fill_n(AppendOrigins(chars), chars, Origin::Before(old_.source_start));
  } else if (chars == 1 && InStep(next_ - 1)) {
    ++chars_;
  } else {
    std::fill_n(AppendOrigins(chars), chars, old_.origin(next_ - 1));
  }
}

const Piece& Rewriter::Prefixed(const Piece& old, Text prefix, uint32_t chars) {
  limits_.SpendGrowth(prefix.size());
  limits_.Hold(&text_, old.text.size());
  text_.Reserve(prefix.size() + old.text.size() + kPadding);
  std::copy(prefix.begin(), prefix.end(), text_.data());
  CopyPadded(old.text, text_.data() + prefix.size());
  result_ = {{text_.data(), prefix.size() + old.text.size()},
             nullptr,
             old.first - static_cast<int32_t>(chars),
             std::max(old.first, old.least),
             old.source_start,
             false,
             old.follows_token,
             old.may_be_disturbed};
  return result_;
}

void Rewriter::Retake() {
  AppendOrigins(0);
  origins_[chars_ - 1] = TakeOrigin();
}

const Piece& Rewriter::Finish() {
  // With no stretch of the row to replace, a transform puts its result before the old text.
  if (disturbed_ && old_.all_inserted) Insert(old_.text);
  if (size_ > old_.text.size()) limits_.SpendGrowth(size_ - old_.text.size());
  result_ = old_;
  result_.text = {Room(0) - size_, size_};
  if (in_step_) {
    result_.first += static_cast<int32_t>(base_);
    if (result_.origins) result_.origins += base_;
  } else {
    result_.origins = origins_.data();
  }
  return result_;
}

}  // namespace tokshard
