#include "binding/program.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "models/bpe.h"
#include "models/unigram.h"
#include "models/word_models.h"
#include "operations/normal_form.h"
#include "operations/precompiled.h"
#include "operations/rewrites.h"
#include "operations/splitters.h"

namespace nb = nanobind;

namespace tokshard {
namespace {

// One struct of the program. Its fields are read by name.
class Node {
 public:
  explicit Node(nb::handle object) : object_(nb::borrow(object)) {}

  bool Is(Text type) const {
    return nb::cast<std::string>(object_.type().attr("__name__")) == type;
  }
  Node operator[](const char* name) const { return Node(object_.attr(name)); }
  const nb::object& object() const { return object_; }

  template <typename T>
  T Get(const char* name) const {
    return nb::cast<T>(object_.attr(name));
  }

  template <typename T>
  std::vector<T> Array(const char* name) const {
    return Memory(object_.attr(name)).Items<T>();
  }

  std::string Bytes(const char* name) const {
    return std::string(Memory(object_.attr(name)).text());
  }

  template <typename Load>
  auto Map(Load load) const {
    std::vector<decltype(load(*this))> items;
    for (nb::handle item : object_) items.push_back(load(Node(item)));
    return items;
  }

 private:
  nb::object object_;
};

CharTable LoadTable(const Node& node) {
  return CharTable(node.Array<uint32_t>("starts"), node.Array<uint32_t>("values"));
}

Strings LoadStrings(const Node& node) {
  return Strings(Memory(node["data"].object()).text(), node.Array<uint32_t>("bounds"));
}

Trie LoadTrie(const Node& node, size_t value_limit = Trie::kNoValue) {
  return Trie(Memory(node.object()).bytes(), value_limit);
}

// A pattern that no automaton can express, matched in Python.
class Backtracking final : public Pattern {
 public:
  explicit Backtracking(nb::object find_all) : find_all_(std::move(find_all)) {}

  void FindAll(Text text, std::vector<Text>& matches, RowLimits& limits) override {
    limits.Hold(this, 6 * text.size());  // Python makes two copies, with wider characters.
    const char* p = text.data();
    size_t index = 0;
    auto advance = [&](size_t to) {
      for (; index < to && p < End(text); ++index) p += CharSize(*p);
      return p;
    };
    nb::gil_scoped_acquire gil;
    try {
      for (nb::handle match : find_all_(nb::str(text.data(), text.size()))) {
        const auto [start, end] = nb::cast<std::pair<size_t, size_t>>(match);
        const char* const begin = advance(start);
        matches.push_back(Between(begin, advance(end)));
        limits.Hold(matches);
      }
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TimeoutError)) throw;
      throw RowFailure("a regular expression of the tokenizer ran past its time limit");
    }
  }

 private:
  nb::object find_all_;
};

std::unique_ptr<Pattern> LoadPattern(const Node& node, bool vector) {
  if (node.Is("Backtracking")) return std::make_unique<Backtracking>(node["matcher"].object()());
  return std::make_unique<Automaton>(LoadTable(node["classes"]), node.Array<uint16_t>("next"),
                                     node.Array<uint8_t>("accepts"), node.Array<uint16_t>("starts"),
                                     vector);
}

std::unique_ptr<CharMap> LoadCharMap(const Node& node, bool vector) {
  return std::make_unique<CharMap>(
      LoadTable(node["table"]), LoadStrings(node["replacements"]),
      node.Get<bool>("transform") ? Rewriter::kTransform : Rewriter::kSplice, vector);
}

Fused LoadFused(const Node& node, bool vector) {
  if (node.object().is_none()) return {};
  return {LoadCharMap(node["map"], vector), node.Get<size_t>("steps")};
}

std::unique_ptr<Rewrite> LoadRewrite(const Node& node, bool vector) {
  if (node.Is("CharMap")) return LoadCharMap(node, vector);
  if (node.Is("NormalForm")) {
    return std::make_unique<NormalForm>(LoadTable(node["table"]),
                                        LoadStrings(node["decompositions"]),
                                        node.Array<uint32_t>("compositions"), vector);
  }
  if (node.Is("Precompiled")) {
    return std::make_unique<Precompiled>(node.Array<uint32_t>("units"), node.Bytes("replacements"),
                                         LoadTable(node["graphemes"]), vector);
  }
  if (node.Is("Replace")) {
    return std::make_unique<Replace>(LoadPattern(node["pattern"], vector),
                                     node.Get<std::string>("content"), node.Get<bool>("disturbs"));
  }
  if (node.Is("Prepend")) {
    const auto where = node.Get<std::string>("where");
    return std::make_unique<Prepend>(node.Get<std::string>("prefix"),
                                     node.Get<std::string>("unless"),
                                     where == "anywhere"    ? Prepend::kAnywhere
                                     : where == "row start" ? Prepend::kRowStart
                                                            : Prepend::kBeforeAnyToken);
  }
  if (node.Is("Strip")) {
    return std::make_unique<Strip>(node.Get<bool>("left"), node.Get<bool>("right"));
  }
  Require(node.Is("ByteMap"), "an unknown operation");
  return std::make_unique<ByteMap>();
}

Behavior LoadBehavior(const std::string& name) {
  const std::array<Text, 5> names = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                     "Contiguous"};  // In the order of the enum.
  return static_cast<Behavior>(std::find(names.begin(), names.end(), name) - names.begin());
}

Operation LoadOperation(const Node& node, bool vector) {
  if (node.Is("Split")) {
    return std::make_unique<PatternSplitter>(LoadPattern(node["pattern"], vector),
                                             LoadBehavior(node.Get<std::string>("behavior")),
                                             node.Get<bool>("invert"));
  }
  if (node.Is("FixedLength"))
    return std::make_unique<FixedLengthSplitter>(node.Get<size_t>("chars"));
  if (node.Is("ScriptSplit")) return std::make_unique<ScriptSplitter>(LoadTable(node["scripts"]));
  return LoadRewrite(node, vector);
}

MergeTable LoadMergeTable(const Node& node) {
  return MergeTable(node.Get<uint64_t>("multiplier"), Memory(node["slots"].object()).bytes(),
                    node.Array<uint16_t>("displacements"), node.Array<uint32_t>("results"));
}

std::optional<Bpe::ByteSpelling> LoadByteSpelling(const Node& node) {
  if (node.object().is_none()) return std::nullopt;
  return Bpe::ByteSpelling{node.Array<int32_t>("byte_ids"), LoadTrie(node["whole_words"]),
                           LoadTable(node["joins"]), node.Array<uint64_t>("hazards")};
}

std::unique_ptr<Model> LoadModel(const Node& node, bool trims, bool vector) {
  if (node.Is("Bpe")) {
    return std::make_unique<Bpe>(
        Bpe::Alphabet{node["alphabet"].Map(LoadTable), node.Get<std::string>("prefix"),
                      node.Get<std::string>("suffix"), ByteTokens(node.Array<int32_t>("byte_ids")),
                      node.Get<std::optional<int32_t>>("unknown"), node.Get<bool>("fuse_unknown")},
        LoadMergeTable(node["merges"]), LoadTrie(node["whole_words"]), node.Get<bool>("shared_ids"),
        LoadByteSpelling(node["byte_spelling"]), vector);
  }
  const auto unknown = node.Get<int32_t>("unknown");
  if (node.Is("Unigram")) {
    return std::make_unique<Unigram>(Memory(node["nodes"].object()).bytes(),
                                     Memory(node["longest"].object()).bytes(),
                                     Memory(node["candidates"].object()).bytes(), unknown,
                                     ByteTokens(node.Array<int32_t>("byte_ids")), trims);
  }
  if (node.Is("WordPiece")) {
    return std::make_unique<WordPiece>(LoadTrie(node["tokens"]), unknown,
                                       node.Get<std::string>("prefix"),
                                       node.Get<size_t>("most_chars"));
  }
  Require(node.Is("WordLevel"), "an unknown model");
  return std::make_unique<WordLevel>(LoadTrie(node["tokens"]), unknown);
}

AddedTokens LoadAddedTokens(const Node& node, bool vector) {
  const auto ids = node.Array<int32_t>("ids");
  return AddedTokens(LoadTrie(node["contents"], ids.size()), ids, node.Array<uint8_t>("flags"),
                     LoadTable(node["word_chars"]), node.Get<bool>("searches_once"), vector);
}

Trimming LoadTrimming(const Node& program) {
  Trimming trimming{program.Get<std::vector<bool>>("trims"), {}};
  if (trimming.keeps_first_space.empty()) return trimming;
  const Strings tokens = LoadStrings(program["vocabulary"]["tokens"]);
  const auto ids = program["vocabulary"].Array<uint32_t>("ids");
  for (size_t i = 0; i < std::min(ids.size(), tokens.size()); ++i) {
    if (ids[i] >= trimming.margins.size()) trimming.margins.resize(size_t{ids[i]} + 1);
    trimming.margins[ids[i]] = MarginsOf(tokens[i]);
  }
  return trimming;
}

template <typename T>
nb::bytes ToBytes(const std::vector<T>& items) {
  return nb::bytes(items.data(), items.size() * sizeof(T));
}

}  // namespace

std::vector<std::unique_ptr<Rewrite>> LoadNormalizer(nb::handle operations, bool vector) {
  return Node(operations).Map([&](const Node& operation) {
    return LoadRewrite(operation, vector);
  });
}

std::unique_ptr<Encoder> LoadEncoder(nb::handle object, Switches switches) {
  const Node program(object), plan = program["shortcut"];
  const bool vector = switches.vector;
  Trimming trimming = LoadTrimming(program);
  Components components{
      LoadAddedTokens(program["raw_tokens"], vector),
      LoadNormalizer(program["normalizer"].object(), vector),
      switches.cuts ? LoadFused(program["fused"], vector) : Fused{},
      LoadAddedTokens(program["normalized_tokens"], vector),
      program["pre_tokenizer"].Map(
          [&](const Node& operation) { return LoadOperation(operation, vector); }),
      LoadModel(program["model"], !trimming.keeps_first_space.empty(), vector),
  };
  ShortcutPlan shortcut{Cuts(LoadTable(plan["rules"]), plan.Get<uint8_t>("guarded"),
                             plan.Get<std::string>("followers"), plan.Get<uint8_t>("inner"),
                             Ties(plan.Array<uint64_t>("ties")), vector),
                        plan.Array<uint8_t>("special_bytes"), plan.Get<size_t>("cut_level"),
                        plan.Get<size_t>("word_level"), plan.Get<bool>("cacheable")};
  return std::make_unique<Encoder>(std::move(components), std::move(shortcut), std::move(trimming),
                                   switches);
}

nb::bytes BuildTrie(nb::handle keys, nb::handle values) {
  return ToBytes(
      Trie::Build(LoadStrings(Node(keys)), Memory(values).Items<uint32_t>(), false).nodes);
}

nb::tuple BuildUnigram(nb::handle tokens, nb::handle scores) {
  const Unigram::Built built =
      Unigram::Build(LoadStrings(Node(tokens)), Memory(scores).Items<double>());
  return nb::make_tuple(ToBytes(built.nodes), ToBytes(built.longest), ToBytes(built.candidates));
}

nb::tuple BuildMergeTable(nb::handle triples) {
  const MergeTable::Built built = MergeTable::Build(Memory(triples).Items<uint32_t>());
  return nb::make_tuple(built.multiplier, ToBytes(built.slots), ToBytes(built.displacements),
                        ToBytes(built.results));
}

nb::bytes FindFinalPairs(nb::handle table, nb::handle alphabet, nb::handle tokens) {
  return ToBytes(FinalPairs(LoadMergeTable(Node(table)), LoadTable(Node(alphabet)),
                            LoadStrings(Node(tokens))));
}

}  // namespace tokshard
