// Copies JSON strings into Arrow's layout. By way of Python's strings, text would be decoded from
// UTF-8 only to be encoded again.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <stdexcept>
#include <string_view>

namespace tokshard {

// Takes the four hexadecimal digits of a \u escape off the front of `rest`.
inline uint32_t TakeCodeUnit(std::string_view& rest) {
  uint32_t unit = 0;
  if (rest.size() < 4 || std::from_chars(&rest[0], &rest[0] + 4, unit, 16).ptr != &rest[0] + 4) {
    throw std::invalid_argument("a \\u escape needs four digits");
  }
  rest.remove_prefix(4);
  return unit;
}

// Takes what follows a backslash off the front of `rest`, and gives the character that it spells.
inline uint32_t TakeEscape(std::string_view& rest) {
  constexpr std::string_view kLetters = "n\"\\/trbfu", kMeanings = "\n\"\\/\t\r\b\f";
  const size_t index = rest.empty() ? rest.npos : kLetters.find(rest[0]);
  if (index == rest.npos) throw std::invalid_argument("an unknown escape");
  rest.remove_prefix(1);
  if (index < kMeanings.size()) return kMeanings[index];
  const uint32_t unit = TakeCodeUnit(rest);
  if (unit < 0xD800 || unit > 0xDFFF) return unit;
  if (unit < 0xDC00 && rest.starts_with("\\u")) {
    rest.remove_prefix(2);
    const uint32_t low = TakeCodeUnit(rest) - 0xDC00;
    if (low < 0x400) return 0x10000 + ((unit - 0xD800) << 10) + low;
  }
  throw std::invalid_argument("a lone surrogate");
}

inline uint8_t* AppendUtf8(uint32_t character, uint8_t* out) {
  constexpr uint8_t kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
  const int trailing = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
  *out++ = static_cast<uint8_t>(kLeads[trailing] | character >> 6 * trailing);
  for (int shift = 6 * trailing - 6; shift >= 0; shift -= 6) {
    *out++ = static_cast<uint8_t>(0x80 | (character >> shift & 0x3F));
  }
  return out;
}

// `rest` is what stands between a string's quotes. Its text is never longer than that.
inline uint8_t* AppendUnescaped(std::string_view rest, uint8_t* out) {
  while (!rest.empty()) {
    if (rest[0] == '\\') {
      rest.remove_prefix(1);
      out = AppendUtf8(TakeEscape(rest), out);
    } else {
      const size_t plain = std::min(rest.find('\\'), rest.size());
      std::memcpy(out, rest.data(), plain);
      out += plain;
      rest.remove_prefix(plain);
    }
  }
  return out;
}

// Each of `values` is a buffer that spells one JSON value. Writes their texts back to back, and
// where each starts and the last ends. Throws for a value that is no string of whole characters.
inline void UnescapeStrings(const nanobind::list& values, std::span<int32_t> starts,
                            std::span<uint8_t> out) {
  if (starts.size() != values.size() + 1) throw std::invalid_argument("each text needs a start");
  if (out.size() > INT32_MAX) throw std::invalid_argument("the output is too large");
  starts[0] = 0;
  for (size_t i = 1; i < starts.size(); ++i) {
    Py_buffer view;
    if (PyObject_GetBuffer(values[i - 1].ptr(), &view, PyBUF_SIMPLE) != 0) {
      throw nanobind::python_error();
    }
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
    const std::string_view value(static_cast<const char*>(view.buf), view.len);
    if (value.size() < 2 || value[0] != '"') throw std::invalid_argument("a value is no string");
    const auto room = out.subspan(starts[i - 1]);
    if (value.size() > room.size()) throw std::invalid_argument("the texts overfill the output");
    const uint8_t* end = AppendUnescaped(value.substr(1, value.size() - 2), room.data());
    starts[i] = static_cast<int32_t>(end - out.data());
  }
}

}  // namespace tokshard
