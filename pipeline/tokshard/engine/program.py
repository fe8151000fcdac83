"""A compiled tokenizer: plain tables, which the kernel reads by these names.

Each class mirrors one in pipeline/kernel/engine, whose header says what the tables mean. A
`memoryview` holds an array of the little-endian type that is noted beside it. One with no note was
built by the kernel, and only the kernel reads it.
"""

from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from tokshard.engine import spec

NO_ID = -1


class _Tagged(Struct, frozen=True, tag=True): ...


Trie: TypeAlias = memoryview


class CharTable(Struct, frozen=True):
    """Code points from `starts[i]` up to the next start have `values[i]`."""

    starts: memoryview  # uint32
    values: memoryview  # uint32


class Strings(Struct, frozen=True):
    data: memoryview  # UTF-8
    bounds: memoryview  # uint32, one more than there are strings


class Vocabulary(Struct, frozen=True):
    tokens: Strings
    ids: memoryview  # int32


# Patterns


class Automaton(_Tagged, frozen=True):
    classes: CharTable
    next: memoryview  # uint16
    accepts: memoryview  # uint8
    starts: memoryview  # uint16


class Backtracking(_Tagged, frozen=True):
    regex: str

    def matcher(self) -> Callable[[str], Iterator[tuple[int, int]]]:
        from tokshard.engine.patterns import backtracker

        return backtracker(self.regex).find_all


Pattern: TypeAlias = Automaton | Backtracking


# Operations


class CharMap(_Tagged, frozen=True):
    table: CharTable
    replacements: Strings
    transform: bool


class NormalForm(_Tagged, frozen=True):
    table: CharTable
    decompositions: Strings
    compositions: memoryview  # uint32


class Precompiled(_Tagged, frozen=True):
    units: memoryview  # uint32
    replacements: memoryview  # UTF-8
    graphemes: CharTable


class Replace(_Tagged, frozen=True):
    pattern: Pattern
    content: str
    disturbs: bool = True
    """Whether a later rewrite repeats text that this one puts before a piece, as 0.23.3 does."""


class Prepend(_Tagged, frozen=True):
    prefix: str
    unless: str = ""
    """A piece that starts with one of these characters is left alone."""
    where: Literal["anywhere", "row start", "before any token"] = "anywhere"
    """A piece is at the row's start if it came from the first character. It is before any token if
    no added token precedes it, even though a normalizer may have removed that character."""


class Strip(_Tagged, frozen=True):
    left: bool
    right: bool


class ByteMap(_Tagged, frozen=True): ...


class Split(_Tagged, frozen=True):
    pattern: Pattern
    behavior: spec.Behavior
    invert: bool = False


class FixedLength(_Tagged, frozen=True):
    chars: int


class ScriptSplit(_Tagged, frozen=True):
    scripts: CharTable


Rewrite: TypeAlias = CharMap | NormalForm | Precompiled | Replace | Prepend | Strip | ByteMap
Splitter: TypeAlias = Split | FixedLength | ScriptSplit
Operation: TypeAlias = Rewrite | Splitter


# Models. `unknown` is NO_ID where the model needs an unknown token and the vocabulary lacks it.


class MergeTable(Struct, frozen=True):
    multiplier: int
    slots: memoryview
    displacements: memoryview
    results: memoryview


class ByteSpelling(Struct, frozen=True):
    byte_ids: memoryview  # int32
    whole_words: Trie
    joins: CharTable
    hazards: memoryview  # uint64


class Bpe(_Tagged, frozen=True):
    alphabet: list[CharTable]
    prefix: str
    suffix: str
    byte_ids: memoryview  # int32
    unknown: int | None
    fuse_unknown: bool
    merges: MergeTable
    shared_ids: bool
    whole_words: Trie
    byte_spelling: ByteSpelling | None


class Unigram(_Tagged, frozen=True):
    nodes: memoryview
    longest: memoryview
    candidates: memoryview
    byte_ids: memoryview  # int32
    unknown: int


class WordPiece(_Tagged, frozen=True):
    tokens: Trie
    prefix: str
    most_chars: int
    unknown: int


class WordLevel(_Tagged, frozen=True):
    tokens: Trie
    unknown: int


Model: TypeAlias = Bpe | Unigram | WordPiece | WordLevel


class Fused(Struct, frozen=True):
    """Does the work of the normalizer's first `steps`, for most characters."""

    map: CharMap
    steps: int


class AddedTokens(Struct, frozen=True):
    contents: Trie
    ids: memoryview  # int32
    flags: memoryview  # uint8
    word_chars: CharTable
    searches_once: bool
    """As 0.23.3 does, the search goes on from the end of each match, whatever becomes of it."""


class Shortcut(Struct, frozen=True):
    """Where the chunk cache takes over, and how text may be cut for it."""

    cacheable: bool
    word_level: int
    cut_level: int
    rules: CharTable
    guarded: int = 0
    followers: str = ""
    special_bytes: memoryview = memoryview(b"")  # uint8
    inner: int = 0
    """The bit of the rule that holds only where none of the `ties` is."""
    ties: memoryview = memoryview(b"")  # uint64


class AddedNames(Struct, frozen=True):
    """What added tokens are called. The kernel has no use for it."""

    ids: dict[str, int]
    tokens: dict[int, str]
    special: frozenset[str]
    to_decode: dict[int, str]
    """What the decoder is given for an id, where that is not its token."""


class Program(Struct, frozen=True, kw_only=True):
    raw_tokens: AddedTokens
    normalizer: list[Rewrite]
    fused: Fused | None
    normalized_tokens: AddedTokens
    pre_tokenizer: list[Operation]
    vocabulary: Vocabulary
    model: Model
    shortcut: Shortcut
    trims: list[bool]
    """For each post-processor that trims offsets, its `add_prefix_space`."""

    added_names: AddedNames
    post_processor: spec.PostProcessor | None = None
    decoder: spec.Decoder | None = None
    truncation: spec.Truncation | None = None
    padding: spec.Padding | None = None
