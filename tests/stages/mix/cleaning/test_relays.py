"""With the sizes scaled down, a small corpus is cleaned as one of many terabytes is."""

import random
from itertools import product

import pytest

import tokshard
from support.cleaning import read_removed
from support.sets import FIRST_WORD, WORDS, make_source
from tokshard.stages.mix import cleaning_plan, plan
from tokshard.stages.mix.routes import Route

SIZES = [1, 2, 5, 9, 28, 70]


def routes():
    return [Route(*each) for each in product(SIZES, SIZES, [2, 3, 8])]


def writers_behind(route, level, file, reader):
    assert reader in route.group_of(level, file)
    assert file < route.file_count(level)
    if level == 0:
        return [file]
    earlier = route.merged_into(level, file)
    return [w for each in earlier for w in writers_behind(route, level - 1, each, reader)]


def reads_of(route):
    levels = range(1, route.last_level + 1)
    relays = sum(len(route.merged_into(n, f)) for n in levels for f in range(route.file_count(n)))
    return relays + route.readers * len(route.files_for(route.last_level, 0))


def test_each_reader_hears_from_every_writer_once_and_in_order():
    for route in routes():
        for reader in {0, route.readers // 2, route.readers - 1}:
            files = route.files_for(route.last_level, reader)
            found = [w for f in files for w in writers_behind(route, route.last_level, f, reader)]
            assert found == list(range(route.writers))


def test_reads_grow_as_the_corpus_does():
    reads = [reads_of(Route(n, n, cleaning_plan.MOST_WAYS)) for n in (256, 2_560, 25_600)]
    assert reads[0] == 256 * 256
    assert (reads[1] <= 15 * reads[0], reads[2] <= 200 * reads[0]) == (True, True)


@pytest.mark.usefixtures("without_workers")
def test_two_levels_of_relays_bring_each_copy_to_its_original(tmp_path, monkeypatch):
    rng = random.Random(0)
    texts = [rng.choices(range(FIRST_WORD, WORDS), k=60) for _ in range(12)]
    groups = [texts, texts[:6], [[*text, FIRST_WORD] for text in texts[6:]]]
    sources = [make_source(tmp_path, *each) for each in zip("abc", groups, strict=True)]
    monkeypatch.setattr(plan, "_LEAST_TASK_TOKENS", 1)
    monkeypatch.setattr(cleaning_plan, "_sectors", lambda keys: 5)
    monkeypatch.setattr(cleaning_plan, "MOST_WAYS", 2)
    tokshard.mix(tokshard.Mix(sources=sources, output=tmp_path / "set", dedup="near", workers=1))
    assert [each[:5] for each in read_removed(tmp_path / "set")] == [
        *(("b", row, "exact", "a", row) for row in range(6)),
        *(("c", row, "near", "a", 6 + row) for row in range(6)),
    ]
