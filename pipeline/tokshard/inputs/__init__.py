"""Inputs become shards, and shards become batches of rows.

The planner calls `discover`, then `survey_input` for each input with a new stamp, then
`kept_schema`. A worker uses a `Reader`. None of the results depends on the number of workers.
"""

from tokshard.inputs.discovery import discover
from tokshard.inputs.kept import kept_schema
from tokshard.inputs.model import Shard, Survey
from tokshard.inputs.reading import Reader, check_unchanged, survey_input

__all__ = [
    "Reader",
    "Shard",
    "Survey",
    "check_unchanged",
    "discover",
    "kept_schema",
    "survey_input",
]
