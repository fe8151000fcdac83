"""Text on which tokenizers tend to disagree: fixed strings, and two ways to draw more."""

from hypothesis import strategies as st

# fmt: off
FRAGMENTS = [
    # Words, contractions and case
    "a", "b", "ab", "abc", "the", "Hello", "world", "WORLD", "camelCase", "x_y", "I", "aaaa",
    "'s", "'S", "'ſ", "'t", "'re", "'LL", "n't", "’s", " do not", "ß", "ẞ", "ss", "İ", "ı", "ǅ",
    "\u212a", "ΟΣ", "ς", "naïve", "Привет", "ACGT", "NNNNNNNNNNNN",
    # Spaces and line ends, with those that only some definitions count
    " ", " ", " ", "  ", "     ", "\t", "\n", "\n\n", "\r", "\r\n", " \n ", "\v", "\f", "\x1c",
    "\x85", "\xa0", "\u1680", "\u180e", "\u2003", "\u2028", "\u202f", "\u3000",
    # Controls and invisible characters
    "\0", "\x01", "\x7f", "\x9f", "\xad", "\u200b", "\u200d", "\u200e", "\ufeff", "\ufffd",
    "\ue000", "\uffff", "\U000e0001", "\U0010ffff",
    # Numbers, punctuation and symbols
    "0", "7", "12", "12345", "3.14", "²", "½", "Ⅷ", "٣", "１", ".", ",", "!?", "...", "-", "--",
    "-------", "_", "/", "\\", "$", "€", "(", ")", "<", ">", "|", "#", "«", "。", "¿", "©", "™",
    # Marks: reordered, composed, blocked, excluded and stripped
    "é", "e\u0301", "\u0301", "\u0323", "a\u0301\u0323", "e\u0323\u0302", "\u0344", "\u0345",
    "\u212b", "\u0958", "\u093e", "\u20dd", "\u0f73", "\u0b47\u0b3e", "\xa8", "²\u0301",
    # Compatibility forms
    "ﬁ", "ﬁ\u0301", "ﬃ", "…", "㍿", "\ufdfa", "ｶﾞ", "Ａ", "𝐀",
    # Scripts and clusters
    "中", "中文", "\uf900", "𠀀", "\U0002b820", "かな", "カー", "한", "한글", "\u1100\u1161",
    "\u1100", "\u1161", "\u11a8", "가\u11a8", "ไทย", "กำ", "क्षि", "क\u094d", "سلام", "\u0600", "שָׁ",
    "😀", "👍🏽", "👩\u200d👩\u200d👧", "❤\ufe0f", "🇩🇪", "🇫",
    # Characters on which Unicode versions differ
    "\u08d4", "\u08e3", "\u1acf", "\u1c89", "\u1df6", "\u1dfb", "\u32ff", "\ua7ce", "\U00010940",
    # What tokenizers themselves write
    "▁", "▁▁", "Ġ", "Ċ", "##", "</w>", "<0x41>", "<0xC3>", "<s>", "</s>", "<unk>", "<mask>",
    "<pad>", "[CLS]", "[SEP]", "[UNK]", "[MASK]", "<|endoftext|>", "<|im_start|>",
]
# fmt: on

HARD_STRINGS = [
    "",
    *dict.fromkeys(FRAGMENTS),
    "".join(FRAGMENTS),
    " ".join(FRAGMENTS),
    "The quick brown fox doesn't jump; it's 12,345.67 km away!\n",
    "  two before,   three between and two after  ",
    "def f(x):\r\n\tif x >= 10:\n        return {'k': [x ** 2]}  # done\n\n\n",
    "https://example.org/a_b?c=1&d=%20#e someone@example.org",
    "\x01Hello world</s>\x01again",
    "a<s>b <s> c<mask> <mask>  d[SEP]e<|endoftext|>f <|endoftext|>",
    "Vie\u0323\u0302t cafe\u0301 \u1112\u1161\u11ab\u1100\u1173\u11af",
    "日本語のテキスト、English、한국어가 섞인 文。",
    "a" * 100,
    "a" * 101,
    " " * 70 + "x",
    "\n" * 40,
    "1234567890" * 7,
    "a" + "\u0301\u0323" * 40,
    "中" * 90,
    "ACGTTGCA" * 40,
]


def random_text(rng, extra=(), longest=12):
    """Up to `longest` fragments, drawn with a `random.Random`. `extra` ones come up often."""

    def fragment():
        kind = rng.random()
        if kind < 0.03:
            return chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x20000)]))
        if kind < 0.2:
            return " "
        return rng.choice(extra if extra and kind < 0.5 else FRAGMENTS)

    return "".join(fragment() for _ in range(rng.randint(0, longest)))


def hard_text(extra=()):
    """A Hypothesis strategy for strings of fragments, `extra` ones and arbitrary characters."""
    fragments = st.sampled_from([*extra, *FRAGMENTS])
    return st.lists(fragments | st.just(" ") | st.characters(codec="utf-8"), max_size=16).map(
        "".join
    )
