// Memory for the hot loops: never initialised, and on huge pages when it is large. A fresh small
// page costs a fault for every 340 tokens written, and the chunk cache would miss the TLB on each
// lookup.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <type_traits>

namespace tokshard {

struct FreeMemory {
  void operator()(void* p) const { std::free(p); }
};

// At least `bytes`, aligned to a cache line. Sets `bytes` to the true size. Throws std::bad_alloc.
void* Allocate(size_t& bytes);

template <typename T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Buffer() = default;
  // A copy of a table of the program, which need not be aligned.
  explicit Buffer(std::span<const std::byte> bytes) {
    Reserve(bytes.size() / sizeof(T) + 1);
    if (!bytes.empty()) std::memcpy(data(), bytes.data(), bytes.size());
  }

  T* data() const { return data_.get(); }
  T& operator[](size_t i) const { return data_.get()[i]; }
  size_t capacity() const { return data_ ? capacity_ : 0; }

  // Makes room for `count` items, of which the first `kept` hold their values.
  void Reserve(size_t count, size_t kept = 0) {
    if (count > capacity()) [[unlikely]] {
      Grow(count, kept);
    }
  }

 private:
  [[gnu::noinline]] void Grow(size_t count, size_t kept) {
    size_t bytes = std::max(count, 2 * capacity()) * sizeof(T);
    std::unique_ptr<T, FreeMemory> grown(static_cast<T*>(Allocate(bytes)));
    if (kept > 0) std::memcpy(grown.get(), data(), kept * sizeof(T));
    data_ = std::move(grown);
    capacity_ = bytes / sizeof(T);
  }

  std::unique_ptr<T, FreeMemory> data_;
  size_t capacity_ = 0;
};

}  // namespace tokshard
