"""The components of a tokenizer.json, as types. Fields and tags are spelled as in the file."""

from typing import Annotated, Literal, TypeAlias

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType, field
from numpy.typing import NDArray

from tokshard.engine.files import Version as Version

Id = Annotated[int, Meta(ge=0, lt=1 << 32)]
Size = Annotated[int, Meta(ge=0)]
Char = Annotated[str, Meta(min_length=1, max_length=1)]
Direction = Literal["Left", "Right"]
Behavior = Literal["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


class Component(Struct, frozen=True, tag_field="type", tag=True):
    """One element of the pipeline. Its `type` is the class's name, unless the class gives a tag."""


class _OneOf(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An object with a single key, which says what its value is."""

    def __post_init__(self) -> None:
        if sum(getattr(self, name) is not None for name in self.__struct_fields__) != 1:
            raise ValueError(f"Expected one of {' and '.join(self.__struct_encode_fields__)}")


class Pattern(_OneOf, frozen=True, rename="pascal"):
    string: str | None = None
    regex: str | None = None


# Normalizers


class BertNormalizer(Component, frozen=True):
    clean_text: bool
    handle_chinese_chars: bool
    lowercase: bool
    strip_accents: bool | None = None
    """None follows `lowercase`."""


class Strip(Component, frozen=True):
    strip_left: bool
    strip_right: bool


class StripAccents(Component, frozen=True): ...


class NFC(Component, frozen=True): ...


class NFD(Component, frozen=True): ...


class NFKC(Component, frozen=True): ...


class NFKD(Component, frozen=True): ...


class Lowercase(Component, frozen=True): ...


class Nmt(Component, frozen=True): ...


class Precompiled(Component, frozen=True):
    precompiled_charsmap: bytes
    """The trie's size in bytes as a uint32, the trie, then NUL-terminated UTF-8 replacements."""

    def __post_init__(self) -> None:
        charsmap = self.precompiled_charsmap
        trie_end = 4 + int.from_bytes(charsmap[:4], "little") // 4 * 4
        if len(charsmap) < trie_end:
            raise ValueError("The precompiled_charsmap is cut short")
        try:
            charsmap[trie_end:].decode()
        except UnicodeDecodeError:
            raise ValueError("The precompiled_charsmap's replacements are not UTF-8") from None


class Replace(Component, frozen=True):
    """Also a decoder."""

    pattern: Pattern
    content: str


class Prepend(Component, frozen=True):
    prepend: str


class ByteLevelNormalizer(Component, frozen=True, tag="ByteLevel"): ...


class NormalizerSequence(Component, frozen=True, tag="Sequence"):
    normalizers: "list[Normalizer]"


Normalizer: TypeAlias = (
    BertNormalizer
    | Strip
    | StripAccents
    | NFC
    | NFD
    | NFKC
    | NFKD
    | NormalizerSequence
    | Lowercase
    | Nmt
    | Precompiled
    | Replace
    | Prepend
    | ByteLevelNormalizer
)


# Pre-tokenizers


class BertPreTokenizer(Component, frozen=True): ...


class ByteLevel(Component, frozen=True):
    """Also a post-processor and a decoder."""

    add_prefix_space: bool
    trim_offsets: bool
    use_regex: bool = True


class CharDelimiterSplit(Component, frozen=True):
    delimiter: Char


class Metaspace(Component, frozen=True):
    """Also a decoder."""

    replacement: Char
    prepend_scheme: Literal["always", "first", "never"] = "always"
    split: bool = True
    any_whitespace: bool | UnsetType = UNSET
    """Our own field, for version 2.0. A run of any whitespace becomes one mark, or none at an end
    of the text or before a mark."""


class Whitespace(Component, frozen=True): ...


class WhitespaceSplit(Component, frozen=True): ...


class Split(Component, frozen=True):
    pattern: Pattern
    behavior: Behavior
    invert: bool


class Punctuation(Component, frozen=True):
    behavior: Behavior = "Isolated"


class Digits(Component, frozen=True):
    individual_digits: bool


class UnicodeScripts(Component, frozen=True): ...


class FixedLength(Component, frozen=True):
    length: Annotated[int, Meta(ge=1)] = 5


class PreTokenizerSequence(Component, frozen=True, tag="Sequence"):
    pretokenizers: "list[PreTokenizer]"


PreTokenizer: TypeAlias = (
    BertPreTokenizer
    | ByteLevel
    | CharDelimiterSplit
    | Metaspace
    | Whitespace
    | PreTokenizerSequence
    | Split
    | Punctuation
    | WhitespaceSplit
    | Digits
    | UnicodeScripts
    | FixedLength
)


# Models


class BPE(Component, frozen=True):
    vocab: dict[str, int]
    merge_ids: NDArray[np.uint32]
    """For each merge, the ids of its left token, its right token and its result."""
    unk_token: str | None
    continuing_subword_prefix: str | None
    end_of_word_suffix: str | None
    fuse_unk: bool
    byte_fallback: bool
    ignore_merges: bool


class WordPiece(Component, frozen=True):
    vocab: dict[str, int]
    unk_token: str
    continuing_subword_prefix: str
    max_input_chars_per_word: int


class WordLevel(Component, frozen=True):
    vocab: dict[str, int]
    unk_token: str


class Unigram(Component, frozen=True):
    vocab: list[tuple[str, float]]
    unk_id: int | None
    byte_fallback: bool


Model: TypeAlias = BPE | WordPiece | WordLevel | Unigram


# Post-processors


class RobertaProcessing(Component, frozen=True):
    sep: tuple[str, Id]
    cls: tuple[str, Id]
    trim_offsets: bool
    add_prefix_space: bool


class BertProcessing(Component, frozen=True):
    sep: tuple[str, Id]
    cls: tuple[str, Id]


class SequenceItem(Struct, frozen=True):
    id: Literal["A", "B"]
    type_id: Id


class SpecialTokenItem(Struct, frozen=True):
    id: str
    """A key of the template's `special_tokens`. Loading does not check that it is there."""
    type_id: Id


class TemplateItem(_OneOf, frozen=True, rename="pascal"):
    sequence: SequenceItem | None = None
    special_token: SpecialTokenItem | None = None


class SpecialToken(Struct, frozen=True):
    id: str
    ids: list[Id]
    tokens: list[str]


class TemplateProcessing(Component, frozen=True):
    single: list[TemplateItem]
    pair: list[TemplateItem]
    special_tokens: dict[str, SpecialToken]
    target: list[TemplateItem] | UnsetType = UNSET
    """Our own field, which the reference ignores: what stands for `single` in a translation."""


class ProcessorSequence(Component, frozen=True, tag="Sequence"):
    processors: "list[PostProcessor]"


PostProcessor: TypeAlias = (
    RobertaProcessing | BertProcessing | ByteLevel | TemplateProcessing | ProcessorSequence
)


def processors_in(processor: PostProcessor | None) -> list[PostProcessor]:
    """In their order, with each sequence replaced by its members."""
    if isinstance(processor, ProcessorSequence):
        return [each for member in processor.processors for each in processors_in(member)]
    return [] if processor is None else [processor]


# Decoders


class BPEDecoder(Component, frozen=True):
    suffix: str


class WordPieceDecoder(Component, frozen=True, tag="WordPiece"):
    prefix: str
    cleanup: bool


class CTC(Component, frozen=True):
    pad_token: str
    word_delimiter_token: str
    cleanup: bool


class Fuse(Component, frozen=True): ...


class StripDecoder(Component, frozen=True, tag="Strip"):
    content: Char
    start: Size
    stop: Size


class ByteFallback(Component, frozen=True): ...


class DecoderSequence(Component, frozen=True, tag="Sequence"):
    decoders: "list[Decoder]"


Decoder: TypeAlias = (
    BPEDecoder
    | ByteLevel
    | WordPieceDecoder
    | Metaspace
    | CTC
    | DecoderSequence
    | Replace
    | Fuse
    | StripDecoder
    | ByteFallback
)


# The rest of the file


class AddedToken(Struct, frozen=True):
    id: Id
    """What the file claims. The id in use follows from the vocabulary and the tokens' order."""
    content: str
    single_word: bool
    lstrip: bool
    rstrip: bool
    normalized: bool
    special: bool
    as_in_tiktoken: bool = False
    """Our own field, which the reference ignores. The token is matched even if another has its id,
    and the model never gives it for a word that is spelled alike."""


class Truncation(Struct, frozen=True):
    max_length: Size
    strategy: Literal["LongestFirst", "OnlyFirst", "OnlySecond"]
    stride: Size
    direction: Direction = "Right"


class Fixed(Struct, frozen=True, forbid_unknown_fields=True):
    length: Size = field(name="Fixed")


class Padding(Struct, frozen=True):
    strategy: Literal["BatchLongest"] | Fixed
    direction: Direction
    pad_id: Id
    pad_type_id: Id
    pad_token: str
    pad_to_multiple_of: Size | None = None


class Spec(Struct, frozen=True, kw_only=True):
    """A whole tokenizer.json, checked and in one canonical spelling."""

    version: Version
    added_tokens: list[AddedToken]
    normalizer: Normalizer | None
    pre_tokenizer: PreTokenizer | None
    model: Model
    post_processor: PostProcessor | None
    decoder: Decoder | None
    truncation: Truncation | None
    padding: Padding | None

    @property
    def has_byte_level_model(self) -> bool:
        """Whether a file of version 2.0 says so. Only then does it get a ByteLevel step."""
        steps = getattr(self.pre_tokenizer, "pretokenizers", [])
        return self.version == "2.0" and any(isinstance(step, ByteLevel) for step in steps)
