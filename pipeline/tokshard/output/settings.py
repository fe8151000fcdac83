"""What every part of an output was made with. A run with other settings is refused."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import xxhash

from tokshard.base.chat_settings import ChatSettings
from tokshard.base.contents import Contents
from tokshard.base.part_formats import PART_FORMATS
from tokshard.base.wording import some
from tokshard.engine.files import TokenizerFile
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import TokenizerError, UsageError
from tokshard.options.common import RunnerOptions
from tokshard.options.declaring import Field, declared, flag_of
from tokshard.output.formats import Vocabulary
from tokshard.output.formats.bare.nanotron import loadable_name


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    tokenizer: str
    """The tokenizer's name when the output was begun. A rerun compares only the digest."""
    tokenizer_digest: str
    options: dict[str, Any]
    """The options that shape the bytes, as the job gave them."""
    token_ids: dict[str, int]
    """The EOS and pad ids in use, which may have come from a tokenizer_config.json."""
    stage: str = "run"
    chat: ChatSettings | None = None
    resolved: dict[str, Any] = {}
    """The same options, with the values that defaults gave them. Since format 3."""
    contents: Contents | None = None
    """Since format 3. `Output.contents` works it out for an earlier format."""
    has_targets: bool = False
    """In a mix of format 2: whether its sources were made with `--target-column`."""

    @classmethod
    def of(
        cls,
        stage: str,
        job: RunnerOptions,
        file: TokenizerFile,
        contents: Contents,
        settled: dict[str, Any],
    ) -> "Settings":
        """`settled` has what became of the options that the job left open."""
        name, options = file.lasting_name.encode(errors="replace").decode(), shaping_options(job)
        resolved = options | settled
        ids = {key: id for key, id in settled.items() if key.endswith("_id") and id is not None}
        return cls(name, file.digest, options, ids, stage, resolved=resolved, contents=contents)

    @property
    def format(self) -> str:
        return str(self.options["format"])

    @property
    def suffixes(self) -> tuple[str, ...]:
        return PART_FORMATS[self.format].suffixes

    def chosen_options(self, fields: Mapping[str, Field]) -> dict[str, Any]:
        """Those that do not have the defaults of the stage's `fields`."""
        return {
            name: value
            for name, value in self.options.items()
            if value not in (None, []) and (name not in fields or value != fields[name].default)
        }

    def __post_init__(self) -> None:
        """A ValueError here makes a damaged file fail as it is decoded."""
        if self.options.get("format") not in tuple(PART_FORMATS):
            raise ValueError("the format is missing or misspelled")

    def vocabulary(self, tokenizer: Tokenizer) -> Vocabulary:
        name = loadable_name(self.tokenizer, tokenizer.file) if self.format == "nanotron" else ""
        return Vocabulary(tokenizer.id_limit, name, self.token_ids.get("eos_id"))

    def names_unloadable(self, tokenizer: Tokenizer) -> bool:
        """Whether format 2 wrote a tokenizer's name into the parts that nanotron cannot load."""
        return self.format == "nanotron" and self.vocabulary(tokenizer).name != self.tokenizer

    def digest(self) -> str:
        options = self.resolved or self.options
        content = [self.tokenizer_digest, options, self.token_ids, *filter(None, [self.chat])]
        if self.contents and self.contents.classes:
            content.append(self.contents.classes)
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(content, order="sorted"))

    def changed_tokenizer(self, file: TokenizerFile, copy: TokenizerFile | None) -> list[str]:
        """`copy` is the output's own copy of its tokenizer."""
        if self.tokenizer_digest == file.digest or (copy and same_tokenizer(copy, file)):
            return []
        old = f"{self.tokenizer} (content {self.tokenizer_digest[:12]})"
        new = f"{file.name} (content {file.digest[:12]})"
        if file.config_tokens:
            tokens = some([*map(repr, file.config_tokens)])
            new += (
                f", with {tokens} from the model's config. To go on as before, give -t the "
                "output's own .state/tokenizer.json"
            )
        return [changed("the tokenizer", old, new)]

    def changed_options(
        self, wanted: "Settings", job: type[RunnerOptions], but: Collection[str] = ()
    ) -> list[str]:
        """Describes what differs. Options that are given otherwise may still resolve alike."""
        defaults = _as_in_json({name: field.default for name, field in declared(job).items()})
        given = _differences(defaults | self.options, wanted.options, but)
        if not self.resolved:
            return given or _differences(self.token_ids, wanted.token_ids, but)
        later = [n for n, v in self.options.items() if v is not None and n not in wanted.options]
        unknown = [
            f"the output sets {n!r}, an option of a later release of tokshard" for n in later
        ]
        resolved = _differences(defaults | self.resolved, wanted.resolved, but)
        by_default = [f"{change}, by default or from the model's config" for change in resolved]
        return unknown + (resolved and (given or by_default))


def _differences(
    recorded: Mapping[str, Any], wanted: Mapping[str, Any], but: Collection[str]
) -> list[str]:
    return [
        changed(flag_of(name), _shown(recorded[name]), _shown(value))
        for name, value in wanted.items()
        if recorded.get(name, value) != value and name not in but
    ]


def changed(what: str, recorded: object, wanted: object) -> str:
    return f"{what}: the output has {recorded}, this run has {wanted}"


def refuse_changes(changes: list[str], output: str) -> None:
    if changes:
        raise UsageError(
            f"{output} was begun with other settings:",
            *(f"  {change}" for change in changes),
            "Use the same ones, choose another output, or pass --restart to start over.",
        )


def same_tokenizer(one: TokenizerFile, other: TokenizerFile) -> bool:
    """Whether two files differ only as saving a tokenizer again makes them differ."""
    from tokshard.engine import spec

    def canonical(file: TokenizerFile) -> bytes:
        return msgspec.msgpack.encode(
            spec.parse(file), enc_hook=lambda array: array.tobytes(), order="deterministic"
        )

    wanted = canonical(other)
    try:
        return canonical(one) == wanted
    except TokenizerError:
        return False


def shaping_options(job: RunnerOptions) -> dict[str, Any]:
    shaping = (name for name, field in declared(type(job)).items() if field.option.shapes)
    return _as_in_json({name: getattr(job, name) for name in shaping})


def _as_in_json(values: dict[str, Any]) -> dict[str, Any]:
    return {name: [*value] if isinstance(value, tuple) else value for name, value in values.items()}


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(value) or "none"
    if isinstance(value, bool):
        return "it on" if value else "it off"
    return "the default" if value is None else repr(value)
