"""Random regexes in Oniguruma's dialect, and text that they are likely to match."""

# fmt: off
_LITERALS = [
    *"aaabbbcsSfi1 ßſéΣ中'-]}", "ab", "ss", "st", "ffi", r"\.", r"\n", r"\r", r"\t", r"\x61",
    r"\x{df}", r"\u00e9", r"\xC3\xA9", r"\142", "{", "{,}", r"\cJ", r"\q",
]
_SETS = [
    r"\w", r"\W", r"\d", r"\D", r"\s", r"\S", r"\h", r"\p{L}", r"\p{Lu}", r"\P{Ll}", r"\p{^N}",
    r"\p{Han}", r"\p{Alpha}", r"\p{Punct}", r"\pL", r"\p{Word}",
]
_CLASS_ITEMS = [
    *"abcsß1 ^.", "a-c", "A-Z", r"\n", r"\b", r"\-", "-", r"\x{80}-\x{3ff}", "[:alpha:]",
    "[:^space:]", "[:punct:]", "[:upper:]", "[ab]", "[^b]", "&&", *_SETS,
]
_ANCHORS = ["^", "$", r"\b", r"\B", r"\A", r"\z", r"\Z"]
_QUANTIFIERS = [
    "?", "*", "+", "?", "*", "+", "??", "*?", "+?", "?+", "*+", "++", "{2}", "{1}", "{0}", "{1,2}",
    "{,2}", "{2,}", "{1,3}?", "{2}?", "{1,2}+", "{3,1}", "+*", "*?+",
]
_GROUPS = ["(", "(", "(?:", "(?:", "(?:", "(?i:", "(?i:", "(?m:", "(?x:", "(?W:", "(?P:", "(?>"]
_LOOKS = ["(?=", "(?!", "(?<=", "(?<!"]
_RARE = [r"\1", r"\1", r"\R", r"\O", r"\N", r"\K", r"\G", "(?i)", "(?-i)", "(?#c)", r"\g<1>"]
_TEXT = [
    *"aaaabbbcABsSfi12  \n\r\t.-'_{]$ßẞſéÉΣσς²中ﬁﬃﬆ\u212a\u0301\u200d", "ab", "aa", "ss", "\r\n",
]
# fmt: on


def random_regex(rng, depth=2):
    """A pattern drawn with a `random.Random`. Now and then it is not a valid one."""

    def item():
        kind = rng.random()
        if kind < 0.06:
            return rng.choice(_ANCHORS)
        if kind < 0.10:
            return rng.choice(_RARE)
        if kind < 0.20 and depth:
            return f"{rng.choice(_LOOKS)}{random_regex(rng, depth - 1) if kind < 0.14 else atom()})"
        grouped = kind < 0.42 and depth
        body = f"{rng.choice(_GROUPS)}{random_regex(rng, depth - 1)})" if grouped else atom()
        return body + (rng.choice(_QUANTIFIERS) if rng.random() < 0.45 else "")

    def atom():
        kind = rng.random()
        if kind < 0.2:
            items = "".join(rng.choices(_CLASS_ITEMS, k=rng.randint(1, 3)))
            return f"[{rng.choice(['', '', '^'])}{items}]"
        return rng.choice([".", *_SETS] if kind < 0.4 else _LITERALS)

    def branch():
        return "".join(item() for _ in range(rng.choice([0, *[1, 1, 2, 2, 3] * 4])))

    return "|".join(branch() for _ in range(rng.choice([1, 1, 1, 2, 2, 3])))


def random_subject(rng):
    return "".join(rng.choices(_TEXT, k=rng.randint(1, 14)))
