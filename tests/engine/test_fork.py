"""A process that is forked while other threads encode."""

import multiprocessing
import random
import threading

import pyarrow as pa
import pytest
from tokenizers import Regex, pre_tokenizers

from support.hard_text import random_text
from support.trained import assert_equal, ours, trained
from tokshard.engine.patterns.backtracking import Backtracker
from tokshard.engine.tokens import Request

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
TEXTS = [random_text(random.Random(seed), longest=40) for seed in range(100)]


def succeeds_in_a_child(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


def test_a_thread_is_held_in_the_middle_of_a_row(monkeypatch):
    """The kernel calls Python for this regex, which lets the test stop a thread in there."""
    inside, go_on, find_all = threading.Event(), threading.Event(), Backtracker.find_all

    def held(self, text):
        if threading.current_thread() is thread:
            inside.set()
            go_on.wait()
        return find_all(self, text)

    monkeypatch.setattr(Backtracker, "find_all", held)
    reference = trained("unsplit")
    reference.pre_tokenizer = pre_tokenizers.Split(Regex(r"(?<=\w\w) "), "isolated")
    tokenizer = ours(reference)
    thread = threading.Thread(target=tokenizer.tokenize, args=(pa.array(TEXTS), Request()))
    thread.start()
    try:
        assert inside.wait(60)
        assert succeeds_in_a_child(assert_equal, tokenizer, reference, TEXTS)
    finally:
        go_on.set()
        thread.join()
    assert_equal(tokenizer, reference, TEXTS)


def test_threads_keep_filling_the_cache():
    reference, done = trained("byte-level"), threading.Event()
    tokenizer = ours(reference)

    def encode_new_words():
        rng = random.Random(threading.current_thread().name)
        while not done.is_set():
            tokenizer.tokenize(pa.array([rng.randbytes(100_000).hex(" ", 4)]), Request())

    threads = [threading.Thread(target=encode_new_words) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        assert all(succeeds_in_a_child(assert_equal, tokenizer, reference, TEXTS) for _ in range(5))
    finally:
        done.set()
        for thread in threads:
            thread.join()
