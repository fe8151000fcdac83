"""Random mixes against a model in plain Python, written from docs/format.md."""

import random
import struct
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import chain, count

import pytest
import xxhash

import tokshard
from support.command import published
from support.command import tokshard as command
from support.effort import seeds
from support.sets import (
    EOS,
    FIRST_WORD,
    FORMATS,
    WORDS,
    documents_in,
    grow_source,
    make_source,
    read_rows,
)
from tokshard.stages.mix import buckets, gather, layout, passes


def key(purpose, seed, epoch, name, row):
    """SplitMix64."""
    state = xxhash.xxh3_64_intdigest(f"{purpose} {seed} {epoch} {name}".encode())
    state = (state + (row + 1) * 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


class Refused(Exception):
    pass


def model(sources, weights, mix, values=None, taken=None):
    """The training documents in order, each with its source and row, and the held-out ones.

    `values` has each source's column for --balance. `taken` counts the copies of each source and
    row in earlier phases, and gains those of this one.
    """
    seed, shuffle, has_eos = mix["seed"], mix["shuffle"], mix.get("eos", "none") != "none"
    is_later, taken = bool(taken), Counter() if taken is None else taken
    groups, held = {name: defaultdict(list) for name in sources}, []
    for name, documents in sources.items():
        for row, ids in enumerate(documents):
            ids = ids + [EOS] * (has_eos and ids[-1:] != [EOS])
            digest = xxhash.xxh3_64_intdigest(struct.pack(f"<{len(ids)}i", *ids))
            is_held = digest < Fraction(str(mix["holdout"])) * 2**64
            value = values[name][row] if "balance" in mix else None
            held.append(ids) if is_held else groups[name][value].append((row, ids))
    if mix["holdout"] and not any(held):
        raise Refused("takes no document")

    def size(rows):
        return sum(len(ids) for _, ids in rows)

    def left(name, rows):
        whole, part = divmod(Fraction(str(mix["max_epochs"])), 1)
        ahead = size(each for each in rows if taken[name, each[0]] > whole)
        to_whole = sum(len(ids) * max(whole - taken[name, row], 0) for row, ids in rows)
        return to_whole + max(int(part * size(rows)) - ahead, 0)

    most = {name: sum(left(name, rows) for rows in own.values()) for name, own in groups.items()}
    sizes = {name: sum(map(size, own.values())) for name, own in groups.items()}
    weights = weights or (most if is_later else sizes)
    if not any(most.values()) or any(weights[name] and not most[name] for name in sources):
        raise Refused("no token is left|have used up")
    shares = {name: Fraction(weights[name], sum(weights.values())) for name in sources}
    budget = mix["max_tokens"] or min(most[name] / shares[name] for name in sources if shares[name])
    if any(int(budget * shares[name]) > most[name] for name in sources):
        raise Refused(r"the source \w+ is to give")
    copies = []
    for place, (name, own) in enumerate(groups.items()):
        limits = {value: left(name, rows) for value, rows in own.items()}
        powers = {
            v: Fraction(size(rows) ** mix.get("balance_power", 0.5)) for v, rows in own.items()
        }
        quotas = balanced(int(budget * shares[name]), powers, limits)
        for value, rows in own.items():
            by_choice = sorted(rows, key=lambda each: key("choice", seed, 0, name, each[0]))
            earlier = {row: taken[name, row] for row, _ in rows}
            for epoch, row, ids in filled(quotas[value], by_choice if shuffle else rows, earlier):
                order = key("order", seed, epoch, name, row) if shuffle else (place, epoch, row)
                copies.append((order, name, row, ids))
        if most[name] and not any(each[1] == name and each[3] for each in copies):
            raise Refused("gets no document")
    taken.update(each[1:3] for each in copies)
    return [each[1:] for each in sorted(copies)], held


def balanced(quota, weights, limits):
    weights = {value: weight for value, weight in weights.items() if limits[value]}
    quotas = dict.fromkeys(limits, 0)
    while weights:
        shares = {value: quota * each / sum(weights.values()) for value, each in weights.items()}
        full = next((value for value in weights if shares[value] >= limits[value]), False)
        if full is False:
            return quotas | {value: int(share) for value, share in shares.items()}
        quotas[full] = limits[full]
        quota -= limits[full]
        del weights[full]
    return quotas


def filled(quota, rows, earlier):
    """Epoch after epoch, the documents that have not yet come that often."""
    has_tokens = any(ids for _, ids in rows)
    for epoch in count() if has_tokens else [0]:
        due = [(row, ids) for row, ids in rows if earlier[row] <= epoch]
        if not quota and any(ids for _, ids in due):
            return
        for row, ids in due:
            if (quota := quota - len(ids)) < 0:
                return
            yield epoch, row, ids


def random_documents(rng):
    lengths = [rng.choice([0, 1, 2, 5, 9, 30]) for _ in range(rng.randint(12, 40))]
    documents = [rng.choices(range(FIRST_WORD, WORDS), k=n) for n in [*lengths, 700, 3, 4, 5, 6]]
    documents += [*rng.choices(documents, k=4), [7, EOS]]
    return rng.sample(documents, len(documents))


def random_mix(rng, format):
    mix = {
        "format": format,
        "seed": rng.choice([0, 1, 2**63]),
        "shuffle": rng.random() < 0.8,
        "holdout": rng.choice([0, 0.1, 0.3]),
        "max_epochs": rng.choice([1, 1, 0.5, 2.5]),
        "max_tokens": rng.choice([None, None, 300, 2500]),
        "part_tokens": rng.choice([None, 150, 900]),
    }
    mix["eos"] = "</s>" if rng.random() < 0.6 else "none"
    if format in ("parquet", "arrow") and rng.random() < 0.7:
        mix |= {"pack": rng.choice(["concat", "best-fit"]), "max_length": rng.choice([8, 64])}
        mix["padding"] = rng.choice(["max-length", "none"])
    return mix


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", seeds(4))
def test_no_document_is_lost_or_doubled(tmp_path, monkeypatch, seed, format):
    rng = random.Random(f"{seed} {format}")
    sources = {name: random_documents(rng) for name in ["web", "code", "wiki"][: rng.randint(1, 3)]}
    for name, documents in sources.items():
        stored = rng.choice([{"format": each} for each in FORMATS] + [{"padding": "longest"}] * 2)
        side = {"padding_side": rng.choice(["left", "right"])} if "padding" in stored else {}
        make_source(tmp_path, name, documents, **stored, **side)
    weights = {name: rng.randint(1, 9) for name in sources} if rng.random() < 0.6 else None
    mix = random_mix(rng, format)

    def run():
        named = {tmp_path / name: weights and weights[name] for name in sources}
        return tokshard.mix(tokshard.Mix(sources=named, output=tmp_path / "set", **mix))

    try:
        training, held = model(sources, weights, mix)
    except Refused as reason:
        with pytest.raises(tokshard.UsageError, match=str(reason)):
            run()
        return
    summary = run()
    for split, documents in {"train": [each[2] for each in training], "validation": held}.items():
        check_split(read_rows(tmp_path / "set", split), documents, mix, is_ordered=split == "train")
    for name in sources:
        own = [ids for source, _, ids in training if source == name]
        assert summary.sources[name]["documents"] == len(own)
        assert summary.sources[name]["tokens"] == sum(map(len, own))
    if training and "pack" not in mix:
        shown = command("show", tmp_path / "set", "--row", len(training) - 1, "--json").json
        assert [(each["source"], each["row"]) for each in shown["documents"]] == [training[-1][:2]]
    verified = command("verify", tmp_path / "set", "--sample", 20)
    assert verified.code == 0, verified.stdout

    # A corpus far larger than memory differs only in having many buckets, passes and blocks.
    monkeypatch.setattr(layout, "BUCKET_BYTES", 500)
    monkeypatch.setattr(passes, "SECTION_BYTES", 700)
    monkeypatch.setattr(gather, "PACKED_BLOCK_TOKENS", 20)
    monkeypatch.setattr(buckets, "_ROWS_AT_ONCE", 3)
    (tmp_path / "set").rename(tmp_path / "small")
    run()
    assert published(tmp_path / "set") == published(tmp_path / "small")
    assert command("verify", tmp_path / "set", "--sample", 20).code == 0


@pytest.mark.parametrize("seed", seeds(14))
def test_phases_and_balance(tmp_path, seed):
    rng = random.Random(seed)
    sources, values, taken = {"web": [], "code": []}, {"web": [], "code": []}, Counter()
    common = {"holdout": rng.choice([0, 0.3]), "eos": rng.choice(["</s>", "none"])}
    after = None
    for phase in range(3):
        for name in sources:
            if not phase or rng.random() < 0.3:
                new = random_documents(rng)
                languages = rng.choices(["en", "de", None], [7, 2, 1], k=len(new))
                grow_source(tmp_path, name, new, lang=languages)
                sources[name] += new
                values[name] += languages
        weights = {name: rng.randint(1, 4) for name in sources} if rng.random() < 0.6 else None
        mix = {
            "seed": rng.randrange(3),
            "shuffle": rng.random() < 0.8,
            "max_epochs": rng.choice([1, 1.5, 2 + phase]),
            "max_tokens": rng.choice([None, 300, 300, 700]),
        }
        if rng.random() < 0.6:
            mix |= {"balance": "lang", "balance_power": rng.choice([0, 0.5, 1])}
        given = mix | ({"eos": common["eos"], "after": after} if after else common)
        named = {tmp_path / name: weights and weights[name] for name in sources}
        job = tokshard.Mix(sources=named, output=tmp_path / f"phase-{phase}", workers=1, **given)
        try:
            training, held = model(sources, weights, mix | common, values, taken)
        except Refused as reason:
            with pytest.raises(tokshard.UsageError, match=str(reason)):
                tokshard.mix(job)
            continue
        summary, after = tokshard.mix(job), tmp_path / f"phase-{phase}"
        check_split(read_rows(after), [each[2] for each in training], mix, is_ordered=True)
        check_split(read_rows(after, "validation"), held, mix, is_ordered=False)
        for name in sources if "balance" in mix else ():
            tokens = Counter()
            for source, row, ids in training:
                if source == name:
                    tokens[values[name][row] or "null"] += len(ids)
            reported = Counter(
                {v: each["tokens"] for v, each in summary.sources[name]["by"].items()}
            )
            assert +reported == +tokens


def check_split(rows, documents, mix, is_ordered):
    found, length = list(documents_in(rows)), mix.get("max_length")
    if "pack" not in mix:
        assert found == documents if is_ordered else sorted(found) == sorted(documents)
        return
    if mix["pack"] == "best-fit":
        cut = (ids[at : at + length] for ids in documents for at in range(0, len(ids), length))
        assert sorted(found) == sorted(cut)
        return
    ours, theirs = list(chain(*found)), list(chain(*documents))
    assert ours == theirs if is_ordered else Counter(ours) == Counter(theirs)
    assert all(sum(row["seq_lengths"]) == length for row in rows[:-1])


@pytest.mark.parametrize("stored", FORMATS)
@pytest.mark.parametrize("last_id", [EOS, 7])
def test_rows_that_run_has_ended_in_this_eos_or_another(tmp_path, stored, last_id):
    documents = random_documents(random.Random(stored))
    source = make_source(tmp_path, "web", documents, format=stored, eos_id=last_id)
    mix = {"seed": 3, "shuffle": True, "holdout": 0, "max_epochs": 2.5, "max_tokens": None}
    mix |= {"eos": "</s>", "pack": "concat", "max_length": 8, "part_tokens": 150}
    training, _ = model({"web": [[*ids, last_id] for ids in documents]}, None, mix)
    tokshard.mix(tokshard.Mix(sources=[source], output=tmp_path / "set", **mix))
    check_split(read_rows(tmp_path / "set"), [each[2] for each in training], mix, is_ordered=True)


@pytest.mark.parametrize(
    ("stored", "words", "eos"),
    [
        *((format, 40_001, 39_999) for format in ("parquet", "arrow", "llmc")),
        ("megatron", 65_530, 65_529),
        *((format, 66_000, 65_536 + 7) for format in ("parquet", "megatron")),
    ],
)
@pytest.mark.parametrize("format", ["nanotron", "megatron"])
def test_ids_that_fill_16_bits_or_need_more(tmp_path, format, stored, words, eos):
    rng = random.Random(words)
    ids = [7, 32_767, 32_768, 40_000, eos]
    documents = [rng.choices(ids, k=rng.randint(0, 9)) for _ in range(60)]
    unknown = {"unknown": "40000", "max_unknown_rate": 1}
    source = make_source(tmp_path, "web", documents, words=words, format=stored, **unknown)
    ended = [each + [eos] * (each[-1:] != [eos]) for each in documents]
    for holdout in (0, 0.25):
        output = tmp_path / f"set-{holdout}"
        options = {"eos_id": eos, "shuffle": False, "holdout": holdout, "format": format}
        mix = tokshard.Mix(sources=[source], output=output, part_tokens=99, **options)
        assert tokshard.mix(mix).unknown_tokens == sum(each.count(40_000) for each in documents)
        expected = {"train": [], "validation": []}
        for each in ended:
            digest = xxhash.xxh3_64_intdigest(struct.pack(f"<{len(each)}i", *each))
            expected["validation" if digest < holdout * 2**64 else "train"].append(each)
        assert {
            split: list(documents_in(read_rows(output, split))) for split in expected
        } == expected
