"""JSON whose rows lie inside one object, such as `{"data": [...]}` or what pandas writes."""

from tokshard.inputs.formats import json, json_wrappers, records
from tokshard.inputs.formats.base import OpenInput
from tokshard.inputs.formats.streams import TextStream


def _open_rows(opened: OpenInput, text: TextStream) -> json.RowsOf:
    rows = json_wrappers.rows_inside(json_wrappers.whole_text(opened, text), opened) or []
    return lambda extent: records.in_batches((None, row) for row in rows)


survey, read = json.survey_and_read(_open_rows)
