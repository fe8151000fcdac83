"""A job's tokenizer, kind of example and settings, each made when it is first needed."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pyarrow as pa
from msgspec.structs import asdict, replace

from tokshard.engine.defaults import library_defaults
from tokshard.engine.files import TokenizerFile
from tokshard.engine.languages import Languages
from tokshard.engine.loading import load_tokenizer
from tokshard.engine.prefix_space import is_byte_level, with_prefix_space
from tokshard.engine.tokenizer import Tokenizer
from tokshard.examples import kind_of
from tokshard.options.job import Job
from tokshard.output.settings import Settings
from tokshard.shaping.kind import Kind
from tokshard.shaping.shaper import Shaper
from tokshard.stages.run.plan import RunPlan
from tokshard.stages.run.shard import ShardPipeline


class Setup:
    """Loads the engine only if it must, so that a rerun with nothing to do is quick."""

    def __init__(self, job: Job) -> None:
        self._asked = job
        self._pipeline: ShardPipeline | None = None

    def fall_back_on(self, defaults: Mapping[str, Any]) -> None:
        """Gives these values to the options that the job leaves out."""
        unset = {
            name: each for name, each in defaults.items() if getattr(self._asked, name) is None
        }
        if unset:
            self._asked = replace(self._asked, **unset)
            for name in ("job", "job_for_workers", "kind", "shaper", "new_settings"):
                vars(self).pop(name, None)

    @cached_property
    def _without_prefix_space(self) -> TokenizerFile:
        return load_tokenizer(self._asked.tokenizer, languages=Languages.of(asdict(self._asked)))

    @cached_property
    def tokenizer_file(self) -> TokenizerFile:
        file = self._without_prefix_space
        return with_prefix_space(file) if self.job.add_prefix_space else file

    @cached_property
    def job(self) -> Job:
        """With what a tokenizer of another library settles itself, such as its padding side."""
        job, file = self._asked, self._without_prefix_space
        if job.add_prefix_space is None:  # A word is to be spelled as it is inside a sentence.
            job = replace(job, add_prefix_space=bool(job.words_column and is_byte_level(file)))
        return replace(job, **library_defaults(file, job))

    @cached_property
    def job_for_workers(self) -> Job:
        """A URL may hold the credentials to read it. Python objects have become files by now."""
        inputs = tuple(item for item in self.job.inputs if isinstance(item, str))
        name = self.tokenizer_file.name
        return replace(self.job, inputs=inputs or (name,), tokenizer=name)

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.job_for_workers)

    @cached_property
    def shaper(self) -> Shaper:
        return Shaper(Tokenizer(self.tokenizer_file), self.kind)

    @cached_property
    def new_settings(self) -> Settings:
        """Those of an output that this job begins."""
        shaper = self.shaper
        settings = Settings.of(
            RunPlan.stage,
            self.job,
            self.tokenizer_file,
            shaper.contents(),
            shaper.settled_options(),
        )
        return replace(
            settings, chat=self.kind.chat_settings(shaper.tokenizer, shaper.token_ids.get("eos_id"))
        )

    def pipeline(self, settings: Settings, kept: pa.Schema) -> ShardPipeline:
        if self._pipeline is None or not self._pipeline.kept.equals(kept, check_metadata=True):
            shaper = Shaper(self.shaper.tokenizer, self.kind, settings.token_ids)
            self._pipeline = ShardPipeline(shaper, kept, settings.chat)
        return self._pipeline
