"""tokenizer.json as checked, typed values: `parse(file)` gives a `Spec`."""

from tokshard.engine.spec.components import *  # noqa: F403
from tokshard.engine.spec.parsing import parse as parse
