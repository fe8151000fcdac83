"""SQuAD: articles hold paragraphs, which hold questions. A question is a row."""

from collections.abc import Iterator
from typing import Any

import msgspec

from tokshard.errors import DataError
from tokshard.inputs.formats import json, json_wrappers, records
from tokshard.inputs.formats.base import OpenInput
from tokshard.inputs.formats.streams import TextStream

_NULL = msgspec.Raw(b"null")


# The texts stay as they are spelled, so that an invalid one spoils only its own rows.
class _Answer(msgspec.Struct):
    text: msgspec.Raw
    answer_start: msgspec.Raw


class _Question(msgspec.Struct):
    question: msgspec.Raw
    id: msgspec.Raw = _NULL
    answers: list[_Answer] = []


class _Paragraph(msgspec.Struct):
    context: msgspec.Raw
    qas: list[_Question]


class _Article(msgspec.Struct):
    paragraphs: list[_Paragraph]
    title: msgspec.Raw = _NULL


class _File(msgspec.Struct):
    data: list[_Article]


def _open_rows(opened: OpenInput, text: TextStream) -> json.RowsOf:
    try:
        file = msgspec.json.decode(json_wrappers.whole_text(opened, text), type=_File)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(
            f"{opened.name} is not in SQuAD's form ({error}). "
            "If it has a question a line, read it with --input-format json."
        ) from None
    return lambda extent: records.in_batches((None, msgspec.json.encode(r)) for r in _rows(file))


def _rows(file: _File) -> Iterator[dict[str, Any]]:
    for article in file.data:
        for paragraph in article.paragraphs:
            for each in paragraph.qas:
                yield {
                    "id": each.id,
                    "title": article.title,
                    "question": each.question,
                    "context": paragraph.context,
                    "answers": {
                        "text": [answer.text for answer in each.answers],
                        "answer_start": [answer.answer_start for answer in each.answers],
                    },
                }


survey, read = json.survey_and_read(_open_rows)
