"""Inputs become shards, and shards become batches of rows.

The planner calls `discover`, then `survey` for each input whose stamp it has not seen, then
`kept_schema`. A worker uses a `Reader`. None of the results depends on the number of workers.
"""

from tokshard.sources.discovery import discover
from tokshard.sources.kept import kept_schema
from tokshard.sources.model import Shard, Survey
from tokshard.sources.reading import Reader, check_unchanged, survey

__all__ = ["Reader", "Shard", "Survey", "check_unchanged", "discover", "kept_schema", "survey"]
