import json
import shutil

import pyarrow as pa
import pytest

from support.paths import SHARED, needs_shared
from support.shaped import both, kind, shape, starter
from tokshard.base.counts import Counts, Tally
from tokshard.base.rows import Rows
from tokshard.engine.files import read_tokenizer
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import TokenizerError, UsageError
from tokshard.shaping.block import BLOCK_TOKENS
from tokshard.shaping.shaper import Shaper

CHARS, CHARS_REFERENCE = both("wordlevel-chars")  # <unk> <bos> <eos> <pad> are 0 1 2 3
BYTES, BYTES_REFERENCE = both("bpe-chat-markers")  # [PAD] [UNK] [BOS] [EOS] are 0 1 2 3


def ids_of(shaped):
    return [row["input_ids"] for row in shaped.rows]


def test_counts():
    texts = ["abc", None, "ж" * 9, "aжb"]
    counts = shape(CHARS, texts, max_length=6, padding="max-length", cuts=[1]).counts
    assert counts == Counts(
        rows_in=4,
        rows_out=4,
        rows_null=1,
        rows_truncated=1,
        tokens=5 + 2 + 6 + 5,
        padding_tokens=1 + 4 + 0 + 1,
        truncated_tokens=5,
        unknown_tokens=4 + 1,
        text_bytes=3 + 18 + 4,
    )


def test_the_template_and_padding_are_never_counted_as_unknown():
    shaped = shape(CHARS, ["aж", ""], eos="<unk>", padding="longest", pad_token="<unk>")
    assert sum(row.count(0) for row in ids_of(shaped)) == 5
    assert shaped.counts.unknown_tokens == 1


def test_windows_lose_nothing_and_repeat_the_kept_columns():
    shaped = shape(
        CHARS,
        ["abcde", "f"],
        kept={"id": ["x", None]},
        columns=["length", "source_file"],
        max_length=5,
        overflow=True,
        stride=1,
    )
    assert [tuple(row.values()) for row in shaped.rows] == [
        (5, "texts.jsonl", 0, 0, "x"),
        (5, "texts.jsonl", 0, 1, "x"),
        (3, "texts.jsonl", 1, 0, None),
    ]
    assert shaped.counts.rows_truncated == shaped.counts.truncated_tokens == 0


def test_length_leaves_out_padding():
    shaped = shape(CHARS, ["a", "abc"], columns=["length"], padding="longest")
    assert shaped.rows == [{"length": 3}, {"length": 5}]


def test_byte_offsets_and_plain_special_text():
    (row,) = shape(CHARS, ["âa<eos>"], offset_unit="byte", special_text="plain").rows
    assert row["offset_mapping"] == [[0, 0], [0, 2], *([i, i + 1] for i in range(2, 8)), [0, 0]]


@pytest.mark.parametrize("options", [{}, {"max_length": 100}])
def test_rows_that_are_not_cut_are_not_copied(options, monkeypatch):
    results, tokenize = [], Tokenizer.tokenize

    def recording(*given, **named):
        results.append(tokenize(*given, **named))
        return results[-1]

    monkeypatch.setattr(Tokenizer, "tokenize", recording)
    (batch,) = shape(CHARS, ["abc", "de"], **options).batches
    assert batch["input_ids"].values.buffers()[1].address == results[0].ids.ctypes.data
    assert batch["offset_mapping"].values.buffers()[2].address == results[0].offsets.ctypes.data


@pytest.mark.parametrize(
    "options",
    [
        {"max_length": 1002, "overflow": True, "stride": 999},
        {"max_length": 1002, "overflow": True, "stride": 999, "padding": "longest"},
        {"max_length": 100_000, "padding": "max-length"},
    ],
)
def test_windows_and_padding_stream_in_bounded_batches(options):
    def batches():
        yield Rows.in_memory(pa.array(["a" * 5000] * 30))
        pytest.fail("the first batch's rows were held back")

    shaper = Shaper(CHARS, kind(columns=["input_ids"], **options))
    shaped = shaper.shape(batches(), pa.schema([]), Tally(), None)
    for _ in range(3):
        assert len(next(shaped)["input_ids"].values) < 2 * BLOCK_TOKENS


def test_a_long_kept_column_keeps_batches_of_windows_small():
    text = "a" * 20_000
    batches = shape(CHARS, [text], kept={"text": [text]}, max_length=22, overflow=True).batches
    assert sum(map(len, batches)) == 1000
    assert max(batch.nbytes for batch in batches) < 16 * BLOCK_TOKENS


class TestEos:
    def test_is_appended_within_the_maximum_length(self):
        ids = BYTES_REFERENCE.encode("xyzxyz").ids
        shaped = shape(BYTES, ["xyzxyz", ""], eos="[EOS]", max_length=4)
        assert ids_of(shaped) == [[*ids[:3], 3], [3]]

    def test_is_not_doubled_and_keeps_bos(self):
        assert ids_of(shape(CHARS, ["ab"], eos="<eos>")) == [CHARS_REFERENCE.encode("ab").ids]

    def test_is_appended_when_the_template_is_off(self):
        ids = CHARS_REFERENCE.encode("ab", add_special_tokens=False).ids
        assert ids_of(shape(CHARS, ["ab"], eos="<eos>", special_tokens=False)) == [[*ids, 2]]

    def test_is_a_special_token_even_after_the_same_token_in_the_text(self):
        columns = ["input_ids", "special_tokens_mask", "word_ids"]
        (row,) = shape(BYTES, ["[EOS]"], eos="[EOS]", special_text="match", columns=columns).rows
        assert list(row.values()) == [[3, 3], [0, 1], [0, None]]

    @needs_shared
    def test_roberta(self):
        tokenizer = Tokenizer(read_tokenizer(SHARED / "tokenizers/models/roberta-base.json.gz"))
        assert ids_of(shape(tokenizer, ["red fox"], eos="</s>")) == [[0, 2050, 23602, 2]]

    @pytest.mark.parametrize("token", ["[EOS]", {"content": "[EOS]", "lstrip": False}])
    def test_auto_reads_the_config_once(self, tmp_path, token):
        config = {"eos_token": token, "pad_token": "[UNK]"}
        options = kind(eos="auto", padding="longest")
        settings = Shaper(model_folder(tmp_path, json.dumps(config)), options).token_ids
        assert settings == {"eos_id": 3, "pad_id": 1}
        assert Shaper(BYTES, options, settings).token_ids == settings

    @pytest.mark.parametrize(
        ("config", "message"),
        [
            (None, "names an eos_token"),
            ('{"eos_token": null}', "names an eos_token"),
            ("[]", "names an eos_token"),
            ('{"eos_token": "</s>"}', "'</s>' is not a token"),
            ('{"eos_', "not valid JSON"),
        ],
    )
    def test_auto_never_guesses(self, tmp_path, config, message):
        with pytest.raises(UsageError, match=message):
            Shaper(model_folder(tmp_path, config), kind(eos="auto"))


def model_folder(folder, config):
    shutil.copy(starter("bpe-chat-markers"), folder / "tokenizer.json")
    if config is not None:
        (folder / "tokenizer_config.json").write_text(config)
    return Tokenizer(read_tokenizer(folder))


def test_the_pad_token_is_the_vocabularys_else_eos():
    assert Shaper(CHARS, kind(padding="longest", eos="<eos>")).token_ids["pad_id"] == 3
    model = {"type": "WordLevel", "vocab": {"a": 0, "end": 1}, "unk_token": "a"}
    padless, _ = both("wordlevel-chars", model=model, added_tokens=[], post_processor=None)
    assert Shaper(padless, kind(pack="concat", max_length=4, eos="end")).token_ids["pad_id"] == 1


@pytest.mark.parametrize("options", [{"format": "megatron"}, {"pack": "concat", "max_length": 7}])
def test_packing_and_megatron_ignore_the_files_truncation_and_padding(options):
    tokenizer, reference = both("unigram-bytelevel")
    reference.no_truncation()
    reference.no_padding()
    texts = ["a" * 2000, "b"]
    shaped = shape(tokenizer, texts, eos="none", **options)
    expected = [id for text in texts for id in reference.encode(text).ids]
    written = [id for row in ids_of(shaped) for id in row]
    assert written[: len(expected)] == expected
    assert len(written) - len(expected) < 7
    assert "offset_mapping" not in shaped.batches[0].schema.names


PACK = {"pack": "best-fit", "max_length": 8}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pack": "concat"}, "--pack needs --max-length"),
        (PACK | {"overflow": True}, "--pack cannot go with --overflow"),
        (PACK | {"keep": ["id"]}, "--pack cannot go with --keep"),
        (PACK | {"columns": ["source_row"]}, "--pack cannot go with --columns source_row"),
        (PACK | {"padding": "longest"}, "--pack cannot go with --padding longest"),
        (PACK | {"format": "megatron"}, "megatron cannot go with --pack"),
        ({"format": "megatron", "keep": ["id"]}, "megatron cannot go with --keep"),
        ({"format": "megatron", "padding": "longest"}, "megatron cannot go with --padding"),
        ({"overflow": True}, "--overflow needs --max-length"),
        ({"overflow": True, "max_length": 8, "truncation": False}, "--no-truncation"),
        ({"overflow": True, "max_length": 8, "stride": 6}, "never advance"),
        ({"stride": 2, "max_length": 8}, "Add --overflow"),
        ({"max_length": 1}, "less than the 2 special tokens"),
        ({"padding": "max-length"}, "needs a length"),
        ({"padding": "max-length", "max_length": 2**30}, "the limit is"),
        ({"pad_to_multiple_of": 8}, "Add --padding"),
        ({"truncation_strategy": "only-second"}, "Add --pair-column"),
        ({"eos": "</s>"}, "--eos: '</s>' is not a token"),
        ({"padding": "longest", "pad_token": "[PAD]"}, "--pad-token"),
        ({"keep": ["input_ids"]}, "--keep input_ids"),
        ({"keep": ["window"], "overflow": True, "max_length": 8}, "--keep window"),
    ],
)
def test_options_that_cannot_go_together(options, message):
    with pytest.raises(UsageError, match=message):
        Shaper(CHARS, kind(**options))


@pytest.mark.parametrize(
    ("piece", "message"),
    [
        ({"Sequence": {"id": "B", "type_id": 0}}, "uses the second text"),
        ({"SpecialToken": {"id": "gone", "type_id": 0}}, "special_tokens lacks"),
        ({"SpecialToken": {"id": "huge", "type_id": 0}}, "does not fit int32"),
        ({"Sequence": {"id": "A", "type_id": 128}}, "does not fit token_type_ids"),
    ],
)
def test_a_template_that_cannot_be_applied(piece, message):
    huge = {"id": "huge", "ids": [2**31], "tokens": ["huge"]}
    template = {"single": [piece], "pair": [], "special_tokens": {"huge": huge}}
    tokenizer, _ = both("wordlevel-chars", post_processor={"type": "TemplateProcessing"} | template)
    with pytest.raises(TokenizerError, match=message):
        Shaper(tokenizer, kind(columns=["token_type_ids"]))


def test_a_row_that_the_engine_cannot_tokenize_is_left_out():
    model = {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "absent"}
    tokenizer, _ = both("wordlevel-chars", model=model, added_tokens=[], post_processor=None)
    shaped = shape(tokenizer, ["a", "b", "aa"], kept={"id": [1, 2, 3]}, columns=["input_ids"])
    assert shaped.rows == [{"input_ids": [0], "id": 1}, {"input_ids": [0, 0], "id": 3}]
    assert [(bad.file, bad.row) for bad in shaped.bad_rows] == [("texts.jsonl", 1)]
    assert (shaped.counts.rows_in, shaped.counts.text_bytes) == (2, 3)
