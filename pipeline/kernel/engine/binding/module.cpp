// tokshard._engine: the boundary between Python and the kernel. _engine.pyi describes it.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <mutex>

#include "binding/program.h"

namespace nb = nanobind;

namespace tokshard {
namespace {

template <typename T, typename Owner>
nb::object Wrap(const void* data, size_t count, std::unique_ptr<Owner> owner) {
  const nb::capsule keeper(owner.get(), [](void* p) noexcept { delete static_cast<Owner*>(p); });
  owner.release();
  return nb::cast(nb::ndarray<nb::numpy, T>(const_cast<void*>(data), {count}, keeper));
}

template <typename T>
nb::object ToArray(std::vector<T> items) {
  items.reserve(1);
  auto owner = std::make_unique<std::vector<T>>(std::move(items));
  const std::vector<T>& held = *owner;
  return Wrap<T>(held.data(), held.size(), std::move(owner));
}

// Lends buffers to Python as int32 arrays, and takes them back for the next result: fresh memory
// costs page faults. It is only used with the GIL held.
template <typename T>
class Lender {
 public:
  // A small result may be kept for long, so it gets no spare in which far more was written.
  Buffer<T> Take(size_t count) {
    Buffer<T> buffer;
    const auto fits = std::find_if(spares_->begin(), spares_->end(), [&](const Spare& spare) {
      return count <= spare.buffer.capacity() && spare.written <= 4 * count;
    });
    if (fits != spares_->end()) {
      buffer = std::move(fits->buffer);
      spares_->erase(fits);
    }
    // A large buffer gets room to spare, so that it also serves the larger batches to come. The
    // pages that are never written cost nothing.
    if (buffer.capacity() == 0 && count * sizeof(T) >= kLarge) {
      count = std::max(count, std::min(4 * count, kLargestSpare / sizeof(T)));
    }
    buffer.Reserve(count);
    return buffer;
  }

  nb::object Lend(Buffer<T> buffer, size_t count) {
    buffer.Reserve(1);
    const T* const data = buffer.data();
    return Wrap<int32_t>(data, count * sizeof(T) / sizeof(int32_t),
                         std::make_unique<Loan>(Spare{std::move(buffer), count}, spares_));
  }

 private:
  struct Spare {
    Buffer<T> buffer;
    size_t written;
  };
  using Spares = std::vector<Spare>;
  static constexpr size_t kMostSpares = 3, kLarge = size_t{2} << 20,
                          kLargestSpare = size_t{96} << 20;

  struct Loan {
    Loan(Spare lent, std::weak_ptr<Spares> home) : lent(std::move(lent)), home(std::move(home)) {}
    ~Loan() {
      const std::shared_ptr<Spares> spares = home.lock();
      if (!spares || lent.buffer.capacity() * sizeof(T) > kLargestSpare) return;
      if (spares->size() == kMostSpares) spares->erase(spares->begin());
      spares->push_back(std::move(lent));
    }
    Spare lent;
    std::weak_ptr<Spares> home;
  };

  std::shared_ptr<Spares> spares_ = std::make_shared<Spares>();
};

using Bounds = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

std::vector<Text> Rows(Text data, const Bounds& starts, const Bounds& ends) {
  Require(starts.size() == ends.size(), "starts and ends differ in number");
  std::vector<Text> rows(starts.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const int64_t start = starts.data()[i], end = ends.data()[i];
    Require(0 <= start && start <= end && end <= std::ssize(data), "a row lies outside its buffer");
    rows[i] = data.substr(start, end - start);
  }
  return rows;
}

// The encoder's cache and scratch space serve one batch at a time, so threads take turns.
struct SharedEncoder {
  std::unique_ptr<Encoder> encoder;
  std::mutex mutex;
  // The threads that hold the mutex or wait for it, and their process. These change only with the
  // GIL held, and Python holds the GIL while it forks, so a child can trust them.
  int users = 0;
  pid_t process = 0;

  // Whether this process was forked while another thread was encoding. That thread does not exist
  // here, so the mutex is never released, and the encoder may be in the middle of any change.
  bool abandoned() const { return users > 0 && process != getpid(); }

  struct Use {
    explicit Use(SharedEncoder& shared) : shared(shared) {
      if (shared.abandoned()) throw std::logic_error("the encoder was abandoned by a fork");
      shared.process = getpid();
      ++shared.users;
    }
    ~Use() { --shared.users; }
    SharedEncoder& shared;
  };
};

class PyEncoder {
 public:
  PyEncoder(nb::handle program, bool cache, bool cuts, bool vector, size_t working_bytes) {
    shared_->encoder = LoadEncoder(program, {cache, cuts, vector && HasVectors(), working_bytes});
  }

  // Not even the destructors of an abandoned encoder are safe to run.
  ~PyEncoder() {
    if (abandoned()) static_cast<void>(shared_.release());
  }

  bool abandoned() const { return shared_->abandoned(); }

  nb::tuple Encode(nb::handle data, const Bounds& starts, const Bounds& ends,
                   const std::optional<std::string>& offsets, bool word_ids, bool opening_offsets,
                   size_t wrapped_after, bool plain_special, const Bounds& plain_starts,
                   const Bounds& plain_ends, std::vector<int32_t> prefix,
                   std::vector<int32_t> suffix) {
    Require(plain_starts.size() == plain_ends.size(), "starts and ends differ in number");
    const Request request{!offsets             ? Request::kNone
                          : *offsets == "byte" ? Request::kBytes
                                               : Request::kChars,
                          word_ids,
                          opening_offsets && offsets,
                          wrapped_after,
                          {plain_special,
                           {plain_starts.data(), plain_starts.size()},
                           {plain_ends.data(), plain_ends.size()}},
                          std::move(prefix),
                          std::move(suffix)};
    const Memory memory(data);
    const std::vector<Text> rows = Rows(memory.text(), starts, ends);
    size_t bytes = rows.size();
    for (Text row : rows) bytes += row.size();

    // A guess at the number of tokens that is too low costs a copy. One that is too high costs
    // address space only.
    const auto expected = static_cast<size_t>(1.3 * tokens_per_byte_ * bytes) +
                          ChunkCache::kMostTokensPerByte * std::min(bytes, Tile::kMostBytes);
    Result result;
    result.tokens.ids = ids_.Take(expected);
    if (offsets) result.tokens.offsets = spans_.Take(expected);
    {
      const SharedEncoder::Use use(*shared_);
      const nb::gil_scoped_release release;
      const std::lock_guard lock(shared_->mutex);
      shared_->encoder->Encode(rows, memory.text(), request, result);
    }
    TokenBuffer& out = result.tokens;
    if (bytes > 1 << 16) tokens_per_byte_ = static_cast<double>(out.size) / bytes;
    return nb::make_tuple(
        ToArray(std::move(result.starts)), ids_.Lend(std::move(out.ids), out.size),
        offsets ? spans_.Lend(std::move(out.offsets), out.size) : nb::none(),
        request.opening_offsets ? spans_.Lend(std::move(result.opening_offsets), out.size)
                                : nb::none(),
        word_ids ? ids_.Lend(std::move(out.words), out.size) : nb::none(),
        ToArray(std::move(result.dropped)), result.failures, result.spelled);
  }

 private:
  std::unique_ptr<SharedEncoder> shared_ = std::make_unique<SharedEncoder>();
  Lender<int32_t> ids_;
  Lender<Span> spans_;
  double tokens_per_byte_ = 0.7;
};

template <typename Bound>
nb::object InvalidUtf8Rows(
    nb::handle data,
    const nb::ndarray<const Bound, nb::ndim<1>, nb::c_contig, nb::device::cpu>& offsets) {
  const Memory memory(data);
  const std::span<const Bound> bounds(offsets.data(), offsets.size());
  Require(!bounds.empty() && bounds[0] >= 0 && std::is_sorted(bounds.begin(), bounds.end()) &&
              bounds.back() <= std::ssize(memory.text()),
          "a row lies outside its buffer");
  std::vector<int64_t> invalid;
  {
    const nb::gil_scoped_release release;
    invalid = InvalidRows(memory.text(), bounds, HasVectors());
  }
  return ToArray(std::move(invalid));
}

std::vector<std::string> Normalize(nb::handle operations, std::vector<std::string> texts) {
  RowLimits limits(size_t{1} << 30);
  Normalizer normalizer(LoadNormalizer(operations, HasVectors()), {}, limits);
  for (std::string& text : texts) {
    const std::string padded = text + std::string(kPadding, '\0');
    limits.Reset(text.size());
    text = normalizer.Apply(Piece{{padded.data(), text.size()}}).text;
  }
  return texts;
}

}  // namespace
}  // namespace tokshard

NB_MODULE(_engine, module) {
  using namespace nb::literals;
  using tokshard::PyEncoder;
  nb::set_leak_warnings(false);
  nb::exception<tokshard::RowFailure>(module, "RowFailure");
  nb::exception<tokshard::BadTable>(module, "BadTable", PyExc_ValueError);
  nb::class_<PyEncoder>(module, "Encoder")
      .def(nb::init<nb::handle, bool, bool, bool, size_t>(), "program"_a, nb::kw_only(), "cache"_a,
           "cuts"_a, "vector"_a, "working_bytes"_a)
      .def_prop_ro("abandoned", &PyEncoder::abandoned)
      .def("encode", &PyEncoder::Encode, "data"_a, "starts"_a, "ends"_a, nb::kw_only(),
           "offsets"_a.none(), "word_ids"_a, "opening_offsets"_a, "wrapped_after"_a,
           "plain_special"_a, "plain_starts"_a, "plain_ends"_a, "prefix"_a, "suffix"_a);
  module.def("invalid_utf8_rows", &tokshard::InvalidUtf8Rows<int64_t>, "data"_a, "offsets"_a);
  module.def("invalid_utf8_rows", &tokshard::InvalidUtf8Rows<int32_t>, "data"_a, "offsets"_a);
  module.def("normalize", &tokshard::Normalize, "operations"_a, "texts"_a);
  module.def("build_trie", &tokshard::BuildTrie, "keys"_a, "values"_a);
  module.def("build_unigram", &tokshard::BuildUnigram, "tokens"_a, "scores"_a);
  module.def("build_merge_table", &tokshard::BuildMergeTable, "triples"_a);
  module.def("final_pairs", &tokshard::FindFinalPairs, "table"_a, "alphabet"_a, "tokens"_a);
}
