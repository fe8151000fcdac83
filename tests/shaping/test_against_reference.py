"""Random post-processors, truncation and padding, from the file and from flags."""

import random

import pytest

from support.effort import seeds
from support.shaped import FIELDS, both, random_cuts, reference_row, shape
from tokshard.errors import TokenizerError, UsageError
from tokshard.shaping import assembler, padding

WORDS = ["a", " a", " yang", " dan", "  ", " mereka", "[EOS]", " ", "\n", "é", " x"]
_, PLAIN = both("bpe-chat-markers", post_processor=None, truncation=None, padding=None)
STRATEGIES = {
    "longest-first": "LongestFirst",
    "only-first": "OnlyFirst",
    "only-second": "OnlySecond",
}


def random_template(rng):
    def pieces(texts):
        texts = [*texts, *rng.choices(texts, k=rng.random() < 0.1)]
        places = [("Sequence", text) for text in texts]
        tokens = [("SpecialToken", name) for name in rng.choices("xyz", k=rng.randint(0, 3))]
        chosen = rng.sample(places + tokens, len(places + tokens))
        return [{kind: {"id": id, "type_id": rng.randint(0, 3)}} for kind, id in chosen]

    ids = {"x": [2], "y": [3, 1], "z": [] if rng.random() < 0.2 else [0]}
    return {
        "type": "TemplateProcessing",
        "single": pieces("A"),
        "pair": pieces("AB" if rng.random() < 0.95 else "B"),
        "special_tokens": {
            name: {"id": name, "ids": ids[name], "tokens": ["t"] * len(ids[name])} for name in ids
        },
    }


def random_processor(rng, nested=False):
    ends = {"cls": ["[BOS]", 2], "sep": ["[EOS]", 3]}
    trimming = {"trim_offsets": rng.random() < 0.7, "add_prefix_space": rng.random() < 0.7}
    kinds = [
        lambda: random_template(rng),
        lambda: random_template(rng),
        lambda: {"type": "BertProcessing", **ends},
        lambda: {"type": "RobertaProcessing", **ends, **trimming},
        lambda: {"type": "ByteLevel", **trimming},
    ]
    if not nested and rng.random() < 0.3:
        steps = [random_processor(rng, nested=True) for _ in range(rng.randint(0, 3))]
        return {"type": "Sequence", "processors": steps} if steps else None
    return rng.choice(kinds)()


def random_file(rng):
    truncation = {
        "max_length": rng.randint(0, 16),
        "strategy": rng.choice([*STRATEGIES.values(), "LongestFirst"]),
        "stride": rng.choice([0, 0, 1, 2, 5]),
        "direction": rng.choice(["Left", "Right"]),
    }
    padding = {
        "strategy": rng.choice(["BatchLongest", {"Fixed": rng.randint(0, 20)}]),
        "direction": rng.choice(["Left", "Right"]),
        "pad_to_multiple_of": rng.choice([None, None, 0, 4]),
        "pad_id": 5,
        "pad_type_id": rng.randint(0, 2),
        "pad_token": "[PAD]",
    }
    return {
        "post_processor": random_processor(rng),
        "truncation": truncation if rng.random() < 0.6 else None,
        "padding": padding if rng.random() < 0.5 else None,
    }


def random_flags(rng, reference, pair):
    """Draws flags, and sets the reference to do the same."""
    flags = {"special_tokens": rng.random() < 0.8, "batch_size": rng.randint(1, 6)}
    flags["special_text"] = "match"
    if rng.random() < 0.1:
        flags["truncation"] = False
        reference.no_truncation()
    elif rng.random() < 0.5:
        strategy = rng.choice(list(STRATEGIES)[: 2 + pair])
        side, length = rng.choice(["left", "right"]), rng.randint(13, 20)
        flags |= {"max_length": length, "truncation_strategy": strategy, "truncation_side": side}
        if rng.random() < 0.6:
            flags |= {"overflow": True, "stride": rng.randint(0, 3)}
        stride = flags.get("stride", 0)
        reference.enable_truncation(
            length, stride=stride, strategy=strategy.replace("-", "_"), direction=side
        )
    elif reference.truncation:
        flags["overflow"] = rng.random() < 0.5

    mode = rng.choice(
        [None, None, "none", "longest", "max-length" if "max_length" in flags else None]
    )
    if mode == "none":
        flags["padding"] = mode
        reference.no_padding()
    elif mode:
        side, multiple = rng.choice(["left", "right"]), rng.choice([1, 3])
        flags |= {"padding": mode, "padding_side": side, "pad_to_multiple_of": multiple}
        length = flags["max_length"] if mode == "max-length" else None
        changes = {"length": length, "direction": side, "pad_to_multiple_of": multiple}
        reference.enable_padding(**(reference.padding or {}) | changes)
    return flags


def can_encode(reference, item, **manner):
    try:
        reference.encode_batch([item], **manner)
    except BaseException as error:  # A panic is no Exception.
        assert "Truncation" in str(error) or type(error).__name__ == "PanicException"
        return False
    return True


def word_labels(reference, words, labels, manner):
    """Each window's labels. A text of one token a word shows which tokens each window has."""
    each_token = []
    for word, label in zip(words, labels, strict=True):
        count = len(PLAIN.encode(word, add_special_tokens=False))
        each_token += [label, *[-100] * count][:count]
    numbered = reference.encode(["a"] * len(each_token), **manner)
    return [
        [
            (-100 if place is None else each_token[place], is_real)
            for place, is_real in zip(window.word_ids, window.attention_mask, strict=True)
        ]
        for window in (numbered, *numbered.overflowing)
    ]


def compare(rng):
    ours, reference = both("bpe-chat-markers", **random_file(rng))
    count, pair = rng.randint(1, 12), rng.random() < 0.5
    texts, pairs = (
        ["".join(rng.choices(WORDS, k=rng.choice([0, 1, 3, 6, 12]))) for _ in range(count)]
        for _ in range(2)
    )
    flags = random_flags(rng, reference, pair)
    has_words, labels = not pair and rng.random() < 0.5, None
    if has_words:
        texts = [
            [*rng.choices([*WORDS, "", "yang dan"], k=rng.choice([0, 1, 3, 8]))] for _ in texts
        ]
        labels = [[rng.randrange(9) for _ in words] for words in texts]
        flags["words_column"] = "words"
    items = list(zip(texts, pairs, strict=True)) if pair else texts
    manner = {"add_special_tokens": flags["special_tokens"], "is_pretokenized": has_words}
    good = [i for i in range(count) if can_encode(reference, items[i], **manner)]
    columns = [*FIELDS, "source_row"]
    try:
        shaped = shape(
            ours,
            texts,
            pairs=pairs if pair else None,
            labels=labels,
            cuts=random_cuts(rng, count),
            columns=columns,
            **flags,
        )
    except TokenizerError:
        assert not good
        return False
    except UsageError as error:
        assert flags.get("overflow") and ("stride" in str(error) or "special" in str(error))
        return False

    expected = []
    for start in range(0, len(good), flags["batch_size"]):
        group = good[start : start + flags["batch_size"]]
        encodings = reference.encode_batch([items[i] for i in group], **manner)
        for row, first in zip(group, encodings, strict=True):
            windows = [first, *first.overflowing] if flags.get("overflow") else [first]
            for window, encoding in enumerate(windows):
                place = {"source_row": row} | ({"window": window} if flags.get("overflow") else {})
                expected.append(reference_row(encoding, columns) | place)
                if has_words:
                    own = word_labels(reference, texts[row], labels[row], manner)[window]
                    real = (label for label, is_real in own if is_real)
                    expected[-1]["labels"] = [
                        next(real) if m else -100 for m in encoding.attention_mask
                    ]
    assert [bad.row for bad in shaped.bad_rows] == sorted(set(range(count)) - set(good))
    for ours, theirs in zip(shaped.rows, expected, strict=True):
        assert ours == theirs
    masks = [value for row in expected for value in row["attention_mask"]]
    counts = shaped.counts
    assert (counts.rows_in, counts.rows_out) == (len(good), len(expected))
    assert (counts.tokens, counts.padding_tokens) == (masks.count(1), masks.count(0))
    return True


@pytest.mark.parametrize("seed", seeds(8))
def test_rows_equal_the_reference(seed, monkeypatch):
    if seed % 2:  # Tiny blocks put a border at every place where one can fall.
        monkeypatch.setattr(assembler, "BLOCK_TOKENS", 20)
        monkeypatch.setattr(assembler, "_PLANNED_ROWS", 7)
        monkeypatch.setattr(padding, "BLOCK_TOKENS", 30)
    compared = [compare(random.Random(f"{seed}/{case}")) for case in range(60)]
    assert sum(compared) > 40
