"""Reads inputs as a run does, but stops short of tokenizing them."""

from dataclasses import dataclass

import pyarrow as pa

from tokshard.base.logs import collecting, warn
from tokshard.examples import kind_of
from tokshard.inputs.discovery import discover
from tokshard.inputs.kept import kept_schema
from tokshard.inputs.reading import Reader, survey_input
from tokshard.options.job import Job

TEXTS = [
    "plain",
    "  spaces stay  ",
    'a "quote", a comma; a semicolon\tand a tab',
    "two\nlines",
    "NA",
    "null",
    "2024-01-02",
    "007",
    "1e5",
    "",
    "naïve 日本語 🙂 \u2028 \x85",
]


def job_for(*inputs, **options):
    return Job(inputs=inputs, **{"tokenizer": "unused.json", "output": "unused", **options})


def discovered(job, scratch=None):
    return discover(job, kind_of(job).wanted(), scratch)


def surveys_of(job, scratch=None):
    return [survey_input(each, job, kind_of(job).wanted()) for each in discovered(job, scratch)]


def reader_for(job, kept=None):
    return Reader(job, kind_of(job).wanted(), kept or pa.schema([]))


@dataclass
class Loaded:
    shards: list
    kept: pa.Schema
    batches: list
    bad: list

    @property
    def texts(self):
        return [
            text for rows in self.batches for text in next(iter(rows.columns.values())).to_pylist()
        ]

    @property
    def rows(self):
        return [int(row) for rows in self.batches for row in rows.source_row]

    def column(self, name):
        assert all(rows.kept[name].type == self.kept.field(name).type for rows in self.batches)
        return [value for rows in self.batches for value in rows.kept[name].to_pylist()]


def load(*inputs, scratch=None, **options):
    """Everything that the inputs hold. Bad rows are collected, as with --on-bad-row skip."""
    job = job_for(*inputs, **options)
    with collecting():
        surveys = surveys_of(job, scratch)
        for warning in (warning for survey in surveys for warning in survey.warnings):
            warn(warning)
    kept = kept_schema(surveys)
    shards = [shard for survey in surveys for shard in survey.shards]
    bad = []
    reader = reader_for(job, kept)
    batches = [rows for shard in shards for rows in reader.read([shard], bad.append)]
    return Loaded(shards, kept, batches, bad)


def written(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
