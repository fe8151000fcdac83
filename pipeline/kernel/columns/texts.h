// Copies a Python list of strings into Arrow's layout. The sizes come first, so that the text is
// copied once, into a buffer that never grows.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <stdexcept>

namespace tokshard {

// Python keeps a string's UTF-8 once it has been asked for, so asking again costs nothing.
inline std::span<const uint8_t> Utf8(nanobind::handle text) {
  if (text.is_none()) return {};
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw nanobind::python_error();
  return {reinterpret_cast<const uint8_t*>(data), static_cast<size_t>(size)};
}

// Writes where each text starts in UTF-8, and where the last ends. None counts as empty.
inline void MeasureTexts(const nanobind::list& texts, std::span<int64_t> starts) {
  if (starts.size() != texts.size() + 1) throw std::invalid_argument("each text needs a start");
  starts[0] = 0;
  for (size_t i = 1; i < starts.size(); ++i) {
    starts[i] = starts[i - 1] + std::ssize(Utf8(texts[i - 1]));
  }
}

// Fills `out`, which must be just large enough, with the texts back to back.
inline void JoinTexts(const nanobind::list& texts, std::span<uint8_t> out) {
  for (const nanobind::handle text : texts) {
    const auto bytes = Utf8(text);
    if (bytes.size() > out.size()) throw std::invalid_argument("the texts overfill the output");
    std::ranges::copy(bytes, out.begin());
    out = out.subspan(bytes.size());
  }
  if (!out.empty()) throw std::invalid_argument("the texts do not fill the output");
}

}  // namespace tokshard
