import json

import pytest

from support.inputs import load, written
from tokshard.errors import DataError

CONTEXT = "Swifts sleep on the wing."
ANSWERS = [{"text": "Swifts", "answer_start": 0}, {"text": "wing", "answer_start": 20}]
QUESTIONS = [
    {"id": "1", "question": "Who sleeps?", "answers": ANSWERS},
    {"id": "2", "question": "Why?", "answers": [], "plausible_answers": ANSWERS},
]
FILE = {"data": [{"title": "Swift", "paragraphs": [{"context": CONTEXT, "qas": QUESTIONS}]}]}


@pytest.mark.parametrize("input_format", ["squad", None])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_question_is_a_row(tmp_path, input_format, indent):
    written(tmp_path, "a.json", json.dumps(FILE, indent=indent))
    keep = "id,title,context,answers"
    loaded = load(tmp_path, input_format=input_format, text_column="question", keep=keep)
    assert loaded.texts == ["Who sleeps?", "Why?"]
    assert {name: loaded.column(name) for name in loaded.kept.names} == {
        "id": ["1", "2"],
        "title": ["Swift"] * 2,
        "context": [CONTEXT] * 2,
        "answers": [
            {"text": ["Swifts", "wing"], "answer_start": [0, 20]},
            {"text": [], "answer_start": []},
        ],
    }


def test_another_form_is_named(tmp_path):
    path = written(tmp_path, "a.json", json.dumps(FILE).replace("qas", "questions"))
    with pytest.raises(DataError, match=r"not in SQuAD's form.*`qas`.*paragraphs\[0\]"):
        load(path, input_format="squad", text_column="question")
