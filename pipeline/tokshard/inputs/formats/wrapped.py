"""JSON whose rows lie inside one object, such as `{"data": [...]}` or what pandas writes."""

from collections.abc import Iterator

import pyarrow as pa

from tokshard.base.rows import OnBadRow
from tokshard.inputs.formats import json, json_wrappers, records
from tokshard.inputs.formats.base import Division, OpenInput, RawRows
from tokshard.inputs.formats.streams import TextStream
from tokshard.inputs.model import Extent


def survey(opened: OpenInput) -> Division:
    return json.survey_rows(opened, _source)


def read(
    opened: OpenInput, extent: Extent, kept: pa.Schema, on_bad_row: OnBadRow
) -> Iterator[RawRows]:
    return json.read_rows(opened, extent, kept, on_bad_row, _source)


def _source(opened: OpenInput, text: TextStream) -> json.Source:
    rows = json_wrappers.rows_inside(json_wrappers.whole_text(opened, text), opened) or []
    return lambda extent: records.in_batches((None, row) for row in rows)
