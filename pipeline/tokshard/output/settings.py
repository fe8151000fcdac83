"""What every part of an output was made with. A run with other settings is refused."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import xxhash

from tokshard.base.columns import DEFAULT_COLUMNS
from tokshard.base.part_formats import PART_FORMATS
from tokshard.engine.files import TokenizerFile
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import TokenizerError, UsageError
from tokshard.examples.chat.settings import ChatSettings
from tokshard.options.declaring import convert, declared
from tokshard.options.job import FIELDS, Job
from tokshard.options.mix import Mix
from tokshard.output.formats import Vocabulary


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    tokenizer: str
    """Where it was when the output was begun. Only its content matters."""
    tokenizer_digest: str
    options: dict[str, Any]
    """The job's options that shape the bytes."""
    token_ids: dict[str, int]
    """The EOS and pad ids in use, which may have come from a tokenizer_config.json."""
    stage: Literal["run", "mix"] = "run"
    chat: ChatSettings | None = None
    has_targets: bool = False
    """For a mix: whether its sources were made with `--target-column`."""

    @classmethod
    def of(
        cls,
        job: Job | Mix,
        file: TokenizerFile,
        token_ids: dict[str, int],
        chat: ChatSettings | None = None,
    ) -> "Settings":
        name = file.lasting_name.encode(errors="replace").decode()
        stage: Literal["run", "mix"] = "mix" if isinstance(job, Mix) else "run"
        return cls(name, file.digest, _options(job), token_ids, stage, chat)

    @property
    def format(self) -> str:
        return str(self.options["format"])

    @property
    def suffixes(self) -> tuple[str, ...]:
        return PART_FORMATS[self.format].suffixes

    def __post_init__(self) -> None:
        """A ValueError here makes a damaged file fail as it is decoded."""
        known = {name: value for name, value in self.options.items() if name in FIELDS}
        try:
            if convert(known, FIELDS).get("format", "") != known.get("format"):
                raise UsageError("the format is missing or misspelled")
        except UsageError as error:
            raise ValueError(str(error).rstrip(".")) from None

    def chat_summary(self) -> dict[str, str]:
        if self.chat is None:
            return {}
        digest = xxhash.xxh3_64_hexdigest(msgspec.json.encode(self.chat.templates))
        summary = {"chat_template": digest if self.chat.templates else "none"}
        return summary | ({"chat_date": self.chat.date} if self.chat.date else {})

    def changed_chat(self, wanted: ChatSettings | None, date: str | None) -> Iterator[str]:
        """Describes what differs. Unless a `date` is asked for, that of the first run stays."""
        if self.chat is None or wanted is None:
            return
        if self.chat.templates != wanted.templates:
            other = msgspec.structs.replace(self, chat=wanted)
            digests = (each.chat_summary()["chat_template"] for each in (self, other))
            yield changed("the chat template's content", *digests)
        elif self.chat.tokens != wanted.tokens:
            yield changed("the chat template's tokens", self.chat.tokens, wanted.tokens)
        if self.chat.date and date and date != self.chat.date:
            yield changed("--chat-date", self.chat.date, date)

    def vocabulary(self, tokenizer: Tokenizer) -> Vocabulary:
        return Vocabulary(tokenizer.id_limit, self.tokenizer, self.token_ids.get("eos_id"))

    def digest(self) -> str:
        content = [self.tokenizer_digest, self.options, self.token_ids, *filter(None, [self.chat])]
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(content, order="sorted"))

    def job(self, output: str) -> Job:
        """A job with these settings, for reading what was made with them."""
        known = {name: value for name, value in self.options.items() if name in FIELDS}
        if self.chat and not self.chat.templates:
            known["chat_template"] = "none"
        return Job(inputs=(output,), tokenizer=self.tokenizer, output=output, **known)

    def check(
        self, job: Job | Mix, file: TokenizerFile, copy: TokenizerFile | None, output: str
    ) -> None:
        """Refuses a job that differs. `copy` is the output's own copy of its tokenizer."""
        changes = list(self._changed_options(job))
        if self.tokenizer_digest != file.digest and not (copy and same_tokenizer(copy, file)):
            old = f"{self.tokenizer} (content {self.tokenizer_digest[:12]})"
            new = f"{file.name} (content {file.digest[:12]})"
            changes.append(changed("the tokenizer", old, new))
        refuse_changes(changes, output)

    def _changed_options(self, job: Job | Mix) -> Iterator[str]:
        """Describes each option that `job` sets otherwise."""
        wanted, fields = _options(job), declared(type(job))
        for name in self.options.keys() - wanted.keys():
            if self.options[name] is not None:
                yield f"the output sets {name!r}, an option of a later release of tokshard"
        for name, value in wanted.items():
            # An option that is younger than the output had its default then.
            recorded = self.options.get(name, _plain(fields[name].default))
            if recorded != value:
                yield changed(fields[name].flag, _shown(recorded), _shown(value))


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


def _options(job: Job | Mix) -> dict[str, Any]:
    shaping = (name for name, field in declared(type(job)).items() if field.option.shapes)
    options = {name: _plain(getattr(job, name)) for name in shaping}
    if isinstance(job, Job) and job.columns == job.default_columns == DEFAULT_COLUMNS:
        options["columns"] = None
    return options


def _plain(value: Any) -> Any:
    """The value as it comes back from JSON."""
    return list(value) if isinstance(value, tuple) else value


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(value) or "none"
    if isinstance(value, bool):
        return "it on" if value else "it off"
    return "the default" if value is None else repr(value)
