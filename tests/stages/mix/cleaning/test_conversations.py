"""In a conversation only the turns count, whatever the template puts around them."""

import json
import random
import re

import pytest

import tokshard
from support.chats import assistant, shared_model, starter_model, user, write_lines
from support.cleaning import jaccard, read_removed
from support.paths import SHARED, needs_shared
from tokshard.inspect.removals import removal_report

pytestmark = pytest.mark.usefixtures("without_workers")

PLAIN_TEMPLATE = """{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}
{% endfor %}"""
MERGING_TEMPLATE = """{% for m in messages %}
{%- if m.role == "assistant" %}[BOS]model {{ m.content }}[EOS]
{%- elif m.role == "system" %}[BOS]user {{ m.content }}{{ "\n\n" }}
{%- elif loop.first or loop.previtem.role != "system" %}[BOS]user {{ m.content }}[EOS]
{%- else %}{{ m.content }}[EOS]{% endif %}{% endfor %}"""


def words(seed, count):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("etaoinshr", k=4)) for _ in range(count))


def system(text):
    return {"role": "system", "content": text}


def removed_from(root, rows, model, questions=None, **options):
    write_lines(root / "chats.jsonl", rows)
    quietly = {"tokenizer": model, "workers": 1, "quiet": True}
    chats = {"inputs": root / "chats.jsonl", "output": root / "chats", "chat": "messages"}
    tokshard.run(tokshard.Job(**chats, **quietly, **options))
    cleaning = {"dedup": "near"}
    if questions:
        write_lines(root / "quiz.jsonl", [{"text": text} for text in questions])
        tokshard.run(tokshard.Job(inputs=root / "quiz.jsonl", output=root / "quiz", **quietly))
        cleaning = {"exclude": [root / "quiz"]}
    tokshard.mix(tokshard.Mix(sources=[root / "chats"], output=root / "set", workers=1, **cleaning))
    return {row: (match, share) for _, row, _, _, match, share in read_removed(root / "set")}


def check_only_turns_count(root, model, *, has_own_system_turn, **options):
    rules = system(f"{words('rules', 200)}\n\n{words('more', 200)}")
    question, answer = words("question", 30), words("answer", 30)
    chats = [
        *([rules, user(words(n, 8)), assistant(words(-n, 8))] for n in range(1, 6)),
        # One long answer, to questions that differ in their first paragraph.
        *([user(f"{words(n, 40)}\n\n{question}"), assistant(answer)] for n in range(6, 9)),
        [rules, user(question), assistant(answer)],
        [rules, user(question.upper()), assistant(f"{answer} sure")],
        [system(words("other", 300)), user(question), assistant(answer)],
    ]
    removed = removed_from(root, [{"messages": each} for each in chats], model, **options)
    expected = {9: (8, jaccard(f"{question} {answer}", f"{question} {answer} sure"))}
    assert removed == expected | ({10: (8, 1.0)} if has_own_system_turn else {})


@pytest.mark.parametrize("template", [None, PLAIN_TEMPLATE, MERGING_TEMPLATE])
def test_a_system_prompt_makes_no_conversations_alike(tmp_path, template):
    model = starter_model(tmp_path / "model", template)
    is_apart = template != MERGING_TEMPLATE
    check_only_turns_count(tmp_path, model, has_own_system_turn=is_apart, loss_on="all")


@needs_shared
@pytest.mark.parametrize("family", ["llama2", "phi3", "smollm2"])
def test_published_templates(tmp_path, family):
    model = shared_model(tmp_path / "model", family)
    check_only_turns_count(tmp_path, model, has_own_system_turn=True)


@needs_shared
@pytest.mark.parametrize("family", ["qwen3", "llama3.2", "mistral-v0.3"])
def test_conversations_that_share_their_tools_all_stay(tmp_path, family):
    text = (SHARED / "chat/data/openai-stock-tools.jsonl").read_text()
    text = re.sub(r'(id": ?)"[^"]*"', r'\1"call00001"', text)  # as Mistral wants them
    rows = list(map(json.loads, text.splitlines()))
    model = shared_model(tmp_path / "model", family)
    assert removed_from(tmp_path, rows, model, dropped_content="allow") == {}


def test_a_question_is_found_in_any_message(tmp_path):
    questions = [words(n, 12) for n in range(3)]
    chats = [
        [user(f"So: {questions[0].upper()}?"), assistant("yes")],
        [user("say one"), assistant(questions[1])],
        [system(questions[2]), user("go on"), assistant("no")],
        [user(words("clean", 12)), assistant("no")],
    ]
    rows, model = [{"messages": each} for each in chats], starter_model(tmp_path / "model")
    assert removed_from(tmp_path, rows, model, questions) == {n: (n, 1.0) for n in range(3)}


def test_a_preference_pair_is_compared_by_both_its_answers(tmp_path):
    prompt, good, bad, other = (words(name, 30) for name in ("prompt", "good", "bad", "other"))
    answers = [(good, bad), (good, other), (good, bad), (good.upper(), bad)]
    write_lines(tmp_path / "p.jsonl", [{"prompt": prompt, "a": a, "b": b} for a, b in answers])
    columns = {"prompt_columns": "prompt", "chosen_column": "a", "rejected_column": "b"}
    places = {"inputs": tmp_path / "p.jsonl", "output": tmp_path / "pairs", "workers": 1}
    tokshard.run(tokshard.Job(**places, tokenizer=starter_model(tmp_path / "model"), **columns))
    tokshard.mix(tokshard.Mix(sources=[tmp_path / "pairs"], output=tmp_path / "set", dedup="near"))
    assert [each[1:3] for each in read_removed(tmp_path / "set")] == [(2, "exact"), (3, "near")]
    shown = removal_report(str(tmp_path / "set"), 1)
    assert (good.upper() in shown.text, good in shown.match_text) == (True, True)
