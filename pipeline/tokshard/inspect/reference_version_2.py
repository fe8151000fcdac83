"""What `verify --sample` compares with when tokenizers 1.0 saved the tokenizer, or is installed.

| file | tokenizers 0.23.3                        | tokenizers 1.0                 |
| 1.0  | everything                               | nothing: its ids may differ    |
| 2.0  | everything, by the pipeline in format 1.0 | ids, type ids and masks        |
"""

import logging
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import pyarrow as pa

from tokshard.engine.files import TokenizerFile
from tokshard.engine.spec.parsing import as_version_1
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request
from tokshard.errors import TokenizerError
from tokshard.examples import kind_of
from tokshard.inspect.reference import Columns, Example, Reference, library_tokenizer
from tokshard.options.job import Job

log = logging.getLogger(__name__)

_OTHER_ENVIRONMENT = "Verify it in an environment that has"


class CannotCompare(Exception):
    """The installed tokenizers library cannot say what the rows should be."""


class Installed(NamedTuple):
    library: Any
    """The tokenizer, as the library has loaded it."""
    reference: type[Reference] = Reference
    can_compare: Callable[[Example], bool] = lambda example: True


def load_installed(tokenizer: Tokenizer, job: Job) -> Installed:
    """Raises ImportError without the tokenizers library."""
    import tokenizers

    file, installed = tokenizer.file, f"tokenizers {tokenizers.__version__}"
    if not tokenizers.__version__.startswith("0."):
        if file.version == "1.0" or job.overflow or kind_of(job).name not in ("text", "pair"):
            raise CannotCompare(
                f"{installed} can be compared only with whole texts and pairs, and a tokenizer "
                f"that it saved. {_OTHER_ENVIRONMENT} 'tokshard[verify]'."
            )
        log.info("comparing ids and masks with %s, which has no offsets", installed)
        return Installed(_Tokenizer1(file), _IdsReference)
    if file.version == "1.0":
        return Installed(library_tokenizer(file))
    try:
        older = Tokenizer(as_version_1(file))
    except TokenizerError:
        raise CannotCompare(
            f"{installed} cannot run this tokenizer. {_OTHER_ENVIRONMENT} tokenizers 1.0.1."
        ) from None
    log.info(
        "%s cannot read a tokenizer of version 2.0, so it is given the same pipeline in version "
        "1.0. A row for which the two have different tokens is not compared",
        installed,
    )
    request = Request(plain_special=job.special_text != "match")

    def is_alike(example: Example) -> bool:
        texts = example.text if isinstance(example.text, list) else [example.text]
        array = pa.array([*texts, example.pair, example.target], pa.large_string())
        one, other = (each.tokenize(array, request) for each in (tokenizer, older))
        return bool(one.ids.tolist() == other.ids.tolist())

    return Installed(library_tokenizer(older.file), can_compare=is_alike)


class _Tokenizer1:
    """A tokenizer of 1.0, with as much of the interface of 0.23.3 as `Reference` uses."""

    def __init__(self, file: TokenizerFile) -> None:
        import tokenizers

        loaded: Any = tokenizers.Tokenizer.from_str(file.data.decode())
        self._compiled = loaded.compile()
        self._limit = None
        self.model, self.encode_special_tokens = None, False
        self.truncation, self.padding = _saved_settings(file)
        template = file.member("post_processor", dict[str, Any]) or {}
        self.templates = {name: template.get(name, []) for name in ("single", "pair")}

    def no_padding(self) -> None:
        self.padding = None

    def no_truncation(self) -> None:
        self.truncation = self._limit = None

    def enable_truncation(self, max_length: int, stride: int = 0, **manner: str) -> None:
        import tokenizers

        self._limit = tokenizers.Truncation(max_length, **manner)

    def encode(self, text: str, pair: str | None, _is_words: bool, special_tokens: bool) -> Any:
        encoding = self._compiled.encode(
            text if pair is None else (text, pair),
            add_special_tokens=special_tokens,
            encode_special_tokens=self.encode_special_tokens,
            padding=None,
            truncation=self._limit,
        )
        return SimpleNamespace(ids=encoding.ids, type_ids=encoding.type_ids, overflowing=[])


def _saved_settings(file: TokenizerFile) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
    """The file's truncation and padding, as 0.23.3 gives them."""
    cut, pad = (file.member(name, dict[str, Any]) for name in ("truncation", "padding"))
    if cut:
        strategy = re.sub("(?<=.)(?=[A-Z])", "_", cut["strategy"]).lower()
        cut |= {"strategy": strategy, "direction": cut.get("direction", "Right").lower()}
    if pad:
        length = pad["strategy"]["Fixed"] if isinstance(pad["strategy"], dict) else None
        pad |= {"length": length, "direction": pad["direction"].lower()}
    return cut, pad


class _IdsReference(Reference):
    def _eos_to_append(self, tokenizer: Any, *, pair: bool) -> int | None:
        eos, template = self._token_ids.get("eos_id"), tokenizer.templates
        pieces = [p for p in template["pair" if pair else "single"] if p.get("ids") != []]
        ends_in_eos = pieces and pieces[-1].get("ids", [])[-1:] == [eos]
        return None if ends_in_eos and self._job.special_tokens else eos

    def _columns(self, encoding: Any, example: Example, labels: list[int] | None) -> Columns:
        ids = encoding.ids + [self._eos] * (self._eos is not None)
        types = {"token_type_ids": encoding.type_ids} if self._eos is None else {}
        return {"input_ids": ids, "attention_mask": [1] * len(ids), **types}
