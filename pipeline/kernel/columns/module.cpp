// tokshard._columns: the per-token loops behind shaping, the Parquet sink and the search for
// copies.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "best_fit.h"
#include "characters.h"
#include "delta.h"
#include "delta_reader.h"
#include "dictionary.h"
#include "json_strings.h"
#include "levels.h"
#include "page_reader.h"
#include "passages.h"
#include "positions.h"
#include "similarity.h"
#include "splice.h"
#include "texts.h"
#include "words.h"

namespace nb = nanobind;

namespace tokshard {
namespace {

template <typename T>
using Array = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <typename T>
std::span<T> View(const Array<T>& array) {
  return {array.data(), array.size()};
}

template <typename T>
Stretches<T> View(const std::vector<Array<const T>>& arrays) {
  Stretches<T> stretches;
  for (const auto& array : arrays) stretches.push_back(View(array));
  return stretches;
}

template <typename T>
nb::bytes ToBytes(std::span<const T> values) {
  return nb::bytes(values.data(), values.size_bytes());
}

template <typename T>
void DefineSplice(nb::module_& module) {
  module.def(
      "splice",
      [](Array<const T> source, Array<const int64_t> starts, Array<const int64_t> lengths,
         Array<const T> fills, Array<T> out) {
        nb::gil_scoped_release released;
        Splice(View(source), View(starts), View(lengths), View(fills), View(out));
      },
      nb::arg("source").noconvert(), nb::arg("starts"), nb::arg("lengths"),
      nb::arg("fills").noconvert(), nb::arg("out").noconvert());
  module.def(
      "splice_many",
      [](Array<T> out, const std::vector<Array<const T>>& sources,
         Array<const int64_t> source_of_run, Array<const int64_t> starts,
         Array<const int64_t> lengths) {
        SpliceMany(View(sources), View(source_of_run), View(starts), View(lengths), View(out));
      },
      nb::arg("out").noconvert(), nb::arg("sources"), nb::arg("source_of_run"), nb::arg("starts"),
      nb::arg("lengths"));
}

template <typename Id>
void DefineDecodeIds(nb::module_& module) {
  module.def(
      "decode_ids",
      [](Array<const uint8_t> values, Array<const Id> dictionary, Array<Id> ids) {
        DecodeIds(IndexRuns(UnreadBytes(View(values))), View(dictionary), View(ids));
      },
      nb::arg("values"), nb::arg("dictionary").noconvert(), nb::arg("ids").noconvert());
}

template <typename Id>
void DefineFindWords(nb::class_<WordFinder>& finder) {
  finder.def(
      "find",
      [](WordFinder& self, Array<const Id> ids, Array<const int64_t> starts,
         Array<int64_t> word_starts) {
        return ToBytes(self.Find(View(ids), View(starts), View(word_starts)));
      },
      nb::arg("ids").noconvert(), nb::arg("starts"), nb::arg("word_starts").noconvert());
}

void DefineWords(nb::module_& module) {
  nb::class_<WordFinder> finder(module, "WordFinder");
  finder.def("__init__",
             [](WordFinder* self, Array<const uint8_t> bytes, Array<const int64_t> starts,
                Array<const uint32_t> characters, Array<const uint32_t> long_folds) {
               new (self) WordFinder(View(bytes), View(starts), View(characters), View(long_folds));
             });
  DefineFindWords<int8_t>(finder);
  DefineFindWords<int16_t>(finder);
  DefineFindWords<int32_t>(finder);
  module.def(
      "band_keys",
      [](Array<const Word> words, Array<const int64_t> starts, size_t band_bins,
         Array<uint64_t> keys) { BandKeys(View(words), View(starts), band_bins, View(keys)); },
      nb::arg("words"), nb::arg("starts"), nb::arg("band_bins"), nb::arg("keys").noconvert());
  module.def("count_runs", [](Array<const Word> one, Array<const Word> other) {
    return CountRuns(View(one), View(other));
  });
  nb::class_<PassageIndex>(module, "PassageIndex")
      .def("__init__",
           [](PassageIndex* self, Array<const Word> words, Array<const int64_t> starts) {
             new (self) PassageIndex(View(words), View(starts));
           })
      .def(
          "find",
          [](PassageIndex& self, Array<const Word> words, Array<const int64_t> starts,
             Array<int64_t> passages, Array<double> shares) {
            self.Find(View(words), View(starts), View(passages), View(shares));
          },
          nb::arg("words"), nb::arg("starts"), nb::arg("passages").noconvert(),
          nb::arg("shares").noconvert());
}

void Define(nb::module_& module) {
  DefineWords(module);
  DefineSplice<int8_t>(module);
  DefineSplice<int16_t>(module);
  DefineSplice<int32_t>(module);
  DefineSplice<int64_t>(module);
  module.def(
      "best_fit",
      [](Array<const int64_t> sizes, int64_t capacity, Array<int64_t> rows) {
        BestFit(View(sizes), capacity, View(rows));
      },
      nb::arg("sizes"), nb::arg("capacity"), nb::arg("rows").noconvert());

  module.def(
      "count_characters",
      [](Array<const int8_t> bytes, Array<const int64_t> starts, Array<int64_t> counts) {
        CountCharsOfEach(View(bytes), View(starts), View(counts));
      },
      nb::arg("bytes"), nb::arg("starts"), nb::arg("counts").noconvert());
  module.def(
      "measure_texts",
      [](const nb::list& texts, Array<int64_t> starts) { MeasureTexts(texts, View(starts)); },
      nb::arg("texts"), nb::arg("starts").noconvert());
  module.def(
      "join_texts", [](const nb::list& texts, Array<uint8_t> out) { JoinTexts(texts, View(out)); },
      nb::arg("texts"), nb::arg("out").noconvert());
  module.def(
      "unescape_strings",
      [](const nb::list& values, Array<int32_t> starts, Array<uint8_t> out) {
        UnescapeStrings(values, View(starts), View(out));
      },
      nb::arg("values"), nb::arg("starts").noconvert(), nb::arg("out").noconvert());

  module.def("encode_levels", [](Array<const int32_t> lengths, bool pairs) {
    return ToBytes(EncodeLevels(View(lengths), pairs).view());
  });
  module.def("encode_deltas", [](const std::vector<Array<const int32_t>>& values) {
    return ToBytes(EncodeDeltas(View(values)).view());
  });
  module.def("encode_positions", [](Array<const int32_t> row_lengths,
                                    Array<const int32_t> sequence_counts,
                                    Array<const int32_t> sequence_lengths) {
    return ToBytes(
        EncodePositions(View(row_lengths), View(sequence_counts), View(sequence_lengths)).view());
  });
  module.def("decode_lengths", [](Array<const uint8_t> levels) {
    return ToBytes<int32_t>(DecodeLengths(UnreadBytes(View(levels))));
  });
  module.def(
      "decode_deltas",
      [](Array<const uint8_t> encoded, Array<int32_t> values) {
        DecodeDeltas(UnreadBytes(View(encoded)), View(values));
      },
      nb::arg("encoded"), nb::arg("values").noconvert());
  DefineDecodeIds<int8_t>(module);
  DefineDecodeIds<int16_t>(module);
  DefineDecodeIds<int32_t>(module);
  module.def("last_ids", [](Array<const uint8_t> values, Array<const int32_t> dictionary,
                            Array<const int32_t> row_lengths) {
    const IndexRuns runs{UnreadBytes(View(values))};
    return ToBytes<int32_t>(LastIds(runs, View(dictionary), View(row_lengths)));
  });
  nb::class_<Dictionary>(module, "Dictionary")
      .def(nb::init<>())
      .def("encode_ids",
           [](Dictionary& self, const std::vector<Array<const int32_t>>& ids) {
             return ToBytes(self.EncodeIds(View(ids)).view());
           })
      .def("encode_runs",
           [](Dictionary& self, const std::vector<Array<const int8_t>>& values) {
             return ToBytes(self.EncodeRuns(View(values)).view());
           })
      .def("values", [](const Dictionary& self) { return ToBytes(self.values()); });
}

}  // namespace
}  // namespace tokshard

NB_MODULE(_columns, module) { tokshard::Define(module); }
