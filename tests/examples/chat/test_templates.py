"""Templates of our own: how turns are found, what is refused, and the limits."""

import json

import pytest
import tokenizers

import tokshard
from support.chats import (
    assistant,
    batch_of,
    reference_for,
    run_chat,
    starter_model,
    user,
    write_lines,
)
from support.command import tokshard as command
from support.shaped import both
from tokshard.base.chat_settings import ChatSettings
from tokshard.base.counts import Tally
from tokshard.examples.chat import limits, writer
from tokshard.examples.chat.composer import ChatComposer
from tokshard.examples.chat.sandbox import Sandbox
from tokshard.options.job import RowOptions

TWO_ROUNDS = [user("apa"), assistant("yang"), user("dan"), assistant("mereka")]
LOOP = "{% for m in messages %}{{ '### User:' if m.role == 'user' else '### AWA:' }}@{% endfor %}"
PROMPT = "{% if add_generation_prompt %}### AWA:{% endif %}"


def loop(body):
    return LOOP.replace("@", body) + PROMPT


def trained(tmp_path, template, messages=TWO_ROUNDS, **options):
    """The decoded stretches that have loss."""
    model = starter_model(tmp_path / "model", template)
    input = write_lines(tmp_path / "a.jsonl", [{"messages": messages}])
    _, rows = run_chat(model, input, tmp_path / "out", **options)
    reference = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    stretches = "".join("|" if id < 0 else f"{id} " for id in rows[0]["labels"]).split("|")
    return [reference.decode([*map(int, each.split())], False) for each in stretches if each]


@pytest.mark.parametrize("splices", [True, False])
@pytest.mark.parametrize(
    "template",
    [
        loop("{{ m.content }}[EOS]\n"),
        loop("{% generation %}{{ m.content ~ '[EOS]\\n' }}{% endgeneration %}"),
        "{% macro say(m) %}{{ m.content }}[EOS]{% endmacro %}" + loop("{{ say(m) | trim }}"),
        loop("{% set text %}{{ m.content }}[EOS]{% endset %}{{ text }}{% continue %}no"),
        loop("{% for part in [m.content, '[EOS]'] %}{{ part }}{% endfor %}"),
        "{% for i in range(messages | length) %}{% set m = messages[i] %}"
        "{{ '### User:' if m.role == 'user' else '### AWA:' }}{{ m.content }}[EOS]{% endfor %}"
        + PROMPT,
        "### User:{% for m in messages %}{{ m.content }}"
        "{{ '### AWA:' if m.role == 'user' else '[EOS]### User:' }}{% endfor %}",
        loop("{{ m.content[0].text }}[EOS]"),
        "{% set all %}" + loop("{{ m.content }}[EOS]") + "{% endset %}{{ all }}",
        "{% for pair in messages | batch(2) %}### User:{{ pair[0].content }}"
        "{{ '### AWA:' ~ pair[1].content ~ '[EOS]' if pair[1] }}{% endfor %}" + PROMPT,
        "{% set n = namespace(copies=[]) %}{% for m in messages %}"
        "{% set n.copies = n.copies + [dict(m)] %}{% endfor %}"
        + loop("{{ m.content }}[EOS]").replace("in messages", "in n.copies"),
        LOOP.replace("%}{{", "%}{{ '[EOS]' if not loop.first }}{{").replace("@", "{{ m.content }}")
        + "[EOS]"
        + PROMPT,
    ],
)
def test_each_way_to_write_a_turn(tmp_path, monkeypatch, template, splices):
    monkeypatch.setattr(writer, "SPLICES", splices)
    assert trained(tmp_path, template) == ["yang[EOS]", "mereka[EOS]"]


def test_which_turns_have_loss(tmp_path):
    template = loop("{{ m.content }}[EOS]")
    assert trained(tmp_path, template, loss_on="last") == ["mereka[EOS]"]
    assert len(trained(tmp_path, template, loss_on="all")) == 1
    unwanted = [user("apa"), assistant("yang", weight=0), *TWO_ROUNDS[2:]]
    assert trained(tmp_path, template, unwanted) == ["mereka[EOS]"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages | reverse | map(attribute='content') | join }}", "outside its own turn"),
        (loop("{{ m.content }}{{ eos_token }}"), "eos_token is undefined"),
        (
            loop("{{ m.content }}{{ messages[0].content }}"),
            r"message 1 \(user\) inside a turn of the assistant",
        ),
        (loop("{{ m.content }}") * 2, "in several places"),
        ("no message at all", "does not write the assistant's answer"),
        ("\n{% for m in messages %}", "line 2, is not valid"),
        (loop("{{ m.content + missing }}"), "'missing' is undefined"),
        (loop("{{ m.content }}{{ [1, 2] | random }}"), "random"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{% include '/etc/hostname' %}", "fails on a plain question"),
        ("x" * 300_000, "longer than 262,144 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_a_template_that_is_refused(tmp_path, template, message):
    model = starter_model(tmp_path / "model", template, eos_token=None)
    input = write_lines(tmp_path / "a.jsonl", [{"messages": TWO_ROUNDS}])
    with pytest.raises(tokshard.UsageError, match=message):
        run_chat(model, input, tmp_path / "out")
    assert not list(tmp_path.glob("out/data/*"))


def test_only_the_rows_that_cannot_be_masked_are_refused(tmp_path):
    template = loop("{{ m.content }}{{ messages[0].content if messages[0].role == 'system' }}[EOS]")
    assert trained(tmp_path, template) == ["yang[EOS]", "mereka[EOS]"]
    with pytest.raises(tokshard.DataError, match=r"message 1 \(system\) inside a turn"):
        trained(tmp_path, template, [{"role": "system", "content": "a"}, *TWO_ROUNDS])


def test_a_broken_template_for_tools_stops_only_the_rows_with_tools(tmp_path):
    templates = {"default": loop("{{ m.content }}[EOS]"), "tool_use": "{{ tools[0].a.b }}"}
    model = starter_model(
        tmp_path / "m", [{"name": n, "template": t} for n, t in templates.items()]
    )
    rows = [{"messages": TWO_ROUNDS}, {"messages": TWO_ROUNDS, "tools": [{"name": "f"}]}]
    with pytest.raises(tokshard.DataError, match="row 1: the row has tools, and for those"):
        run_chat(model, write_lines(tmp_path / "a.jsonl", rows), tmp_path / "out")


def test_autoescape_gives_what_transformers_gives(tmp_path):
    body = "<b>{{ m.content }}{{ '<' ~ m.content ~ ('<i>' | safe) }}{{ '&' | safe }}[EOS]"
    model = starter_model(
        tmp_path / "m", "{% autoescape true %}" + loop(body) + "{% endautoescape %}"
    )
    messages = [user("a < 'b'"), assistant("a & b")]
    _, rows = run_chat(
        model, write_lines(tmp_path / "a.jsonl", [{"messages": messages}]), tmp_path / "o"
    )
    reference, tokens = reference_for(model)
    text = reference.apply_chat_template(messages, tokenize=False, **tokens)
    assert "<b>a &amp; b&lt;a &amp; b<i>&" in text
    assert rows[0]["input_ids"] == reference.backend_tokenizer.encode(text, None, False, False).ids


@pytest.mark.parametrize("splices", [True, False])
def test_a_long_template_times_many_rows_is_written_a_few_rows_at_a_time(
    tmp_path, monkeypatch, splices
):
    monkeypatch.setattr(writer, "SPLICES", splices)
    monkeypatch.setattr(writer, "MOST_BYTES", 20_000)
    settings = ChatSettings({"default": "x" * 5000 + loop("{{ m.content }}[EOS]")})
    options = RowOptions(chat="chat")
    rows = batch_of([{"chat": TWO_ROUNDS}] * 29 + [{"chat": TWO_ROUNDS[:1]}], options)
    composer, bad = ChatComposer(options, both("bpe-chat-markers")[0], settings), []
    batches = list(composer.compose_in_batches(rows, Tally(), bad.append))
    assert max(each.passage.texts[0].nbytes for each in batches) < 40_000
    assert [row for each in batches for row in each.source_row] + [row.row for row in bad] == [
        *range(30)
    ]


def doubling(start, step):
    template = "{% set n = namespace(x=START) %}{% for _ in range(99) %}{% set n.x = STEP %}"
    return template.replace("START", start).replace("STEP", step) + "{% endfor %}"


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}{% for b in range(99999) if false %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}",
        "{% macro m() %}{{ m(varargs, varargs) }}{% endmacro %}{{ m() }}",
        "{% set text %}{% for a in range(99999) %}" + "x" * 9999 + "{% endfor %}{% endset %}",
        *(
            doubling("'x'", step)
            for step in ("n.x + n.x", "n.x ~ n.x", "n.x.replace('x', n.x ~ 'x')")
        ),
        *(doubling("[]", step) for step in ("[n.x, n.x]", "dict(a=n.x, b=n.x)")),
        doubling("9", "n.x * n.x"),
        *(
            f"{{{{ {expression} }}}}"
            for expression in (
                "'x' * 10**12",
                "10**12 * [0]",
                "9 ** 999999999",
                "'x' | center(10**12)",
                "'x'.ljust(10**12)",
                "'%999999999999d' % 1",
                "'%*d' | format(10**12, 1)",
                "'{:>{}}'.format(1, 10**12)",
                "[1] | batch(10**12, 0) | list",
                "[[1]] | tojson(indent=10**12)",
                "range(99999) | join('x' * 99999)",
                "('x' * 99999).join(range(99999) | map('string'))",
                "range(99999) | map('center', 9999) | list",
                "('a' * 10**8) | list",
                "[[[1]]] | tojson(indent='x' * 10**6)",
                "range(9999) | list | tojson(separators=('x' * 10**6, ':'))",
                "('a' * 10**6).strip('b' * 10**6 ~ 'a')",
                "('a' * 10**6).rfind('ab' ~ 'a' * 10**5)",
                "('a' * 10**6) | wordwrap(1)",
                "('<>' * 10**5) | striptags",
                "('я' * 10**6).encode('punycode')",
            )
        ),
    ],
    ids=lambda template: template[-40:],
)
def test_a_template_cannot_take_any_time_or_memory(template, monkeypatch):
    monkeypatch.setattr(limits, "BUDGET", 1 << 22)
    with pytest.raises(limits.OverLimitError, match=r"more text .*than the limit allows"):
        Sandbox(template, {}, None).render([])


def test_a_limit_that_only_a_real_row_meets_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SECONDS", 0.2)
    slow = "{% for _ in range(99999 * (m.content == 'dan')) %}{{ large.count('xx') }}{% endfor %}"
    template = "{% set large = 'x' * 10**6 %}" + loop("{{ m.content }}[EOS]" + slow)
    with pytest.raises(tokshard.DataError, match=r"a.jsonl, row 0: the chat template took longer"):
        trained(tmp_path, template, on_bad_row="skip")


def test_where_a_model_keeps_its_template(tmp_path):
    def marked(word):
        return loop("{{ m.content }} " + word + "[EOS]")

    named = [
        {"name": "default", "template": marked("a")},
        {"name": "tool_use", "template": marked("dan")},
    ]
    model = starter_model(tmp_path / "model", named)
    tools = [{"type": "function", "function": {"name": "f"}}]
    input = write_lines(
        tmp_path / "a.jsonl", [{"messages": TWO_ROUNDS, "tools": each} for each in (None, tools)]
    )
    engine = tokshard.Engine.load(model)

    def last_words(**options):
        _, rows = run_chat(model, input, tmp_path / "out", dropped_content="allow", **options)
        return [engine.decode(row["input_ids"]).split()[-1] for row in rows.values()]

    assert last_words() == ["a", "dan"]
    (model / "chat_template.jinja").write_text(marked("yang"))
    assert last_words() == ["yang", "yang"]
    (tmp_path / "own.jinja").write_text(marked("apa").replace("\n", "\r\n"), encoding="utf-16")
    assert last_words(chat_template=tmp_path / "own.jinja") == ["apa", "apa"]
    (model / "tokenizer_config.json").unlink()
    (model / "chat_template.jinja").unlink()
    with pytest.raises(tokshard.UsageError, match=r"no chat template.*--chat-template"):
        last_words()


def test_the_template_its_variables_and_its_date_are_settings(tmp_path):
    template = "{{ strftime_now('%Y') }}{{ mood }}" + loop("{{ m.content }}[EOS]")
    model, out = starter_model(tmp_path / "model", template), tmp_path / "out"
    (corpus := tmp_path / "corpus").mkdir()
    write_lines(corpus / "a.jsonl", [{"messages": TWO_ROUNDS}])

    def run(*flags, variables='{"mood": "a"}'):
        chat = ["--chat", "messages", "--chat-variables", variables]
        return command("run", corpus, "-t", model, "-o", out, *chat, *flags)

    assert run("--chat-date", "2001-02-03").code == 0
    write_lines(corpus / "b.jsonl", [{"messages": TWO_ROUNDS[:2]}])
    assert run().code == 0
    assert json.loads(command("show", out, "--row", 1, "--json").stdout)["decoded"].startswith(
        "2001a"
    )
    verified = command("verify", out, "--sample", 2, "--json").json
    assert (verified["status"], verified["rows_compared"]) == ("ok", 2)
    assert "--chat-date: the output has 2001-02-03" in run("--chat-date", "2002-02-03").stderr
    assert "--chat-variables: the output has" in run(variables="{}").stderr
    starter_model(model, template + " ")
    assert "the chat template's content" in run().stderr
