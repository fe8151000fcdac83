// Builds the kernel's objects from a compiled program: the structs of engine/program.py.
#pragma once

#include <nanobind/nanobind.h>

#include "encoder.h"

namespace tokshard {

// The memory of a Python bytes-like object, for as long as this lives.
class Memory {
 public:
  explicit Memory(nanobind::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) != 0) throw nanobind::python_error();
  }
  Memory(const Memory&) = delete;
  ~Memory() { PyBuffer_Release(&view_); }

  Text text() const {
    return {static_cast<const char*>(view_.buf), static_cast<size_t>(view_.len)};
  }

  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(text())); }

  // A copy, since the memory need not be aligned.
  template <typename T>
  std::vector<T> Items() const {
    std::vector<T> items(text().size() / sizeof(T));
    if (!items.empty()) std::memcpy(items.data(), view_.buf, items.size() * sizeof(T));
    return items;
  }

 private:
  Py_buffer view_;
};

std::vector<std::unique_ptr<Rewrite>> LoadNormalizer(nanobind::handle operations, bool vector);
std::unique_ptr<Encoder> LoadEncoder(nanobind::handle program, Switches switches);

// For the compiler. _engine.pyi describes them.
nanobind::bytes BuildTrie(nanobind::handle keys, nanobind::handle values);
nanobind::tuple BuildUnigram(nanobind::handle tokens, nanobind::handle scores);
nanobind::tuple BuildMergeTable(nanobind::handle triples);
nanobind::bytes FindFinalPairs(nanobind::handle table, nanobind::handle alphabet,
                               nanobind::handle tokens);

}  // namespace tokshard
