"""What one text means as a number, a flag or a date.

Each function gives None for a missing value. It raises ValueError, with the end of a sentence such
as "score is '1,234', ...", for a text that means nothing of the kind, or could mean two things.
"""

import contextlib
import re
from datetime import UTC, datetime, timedelta

Number = int | float

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n")
"""How programs spell a missing value, in lower case."""
DAY = 86_400_000_000
"""A time is a count of microseconds since 1970."""

_TRUE_AND_FALSE = {"true": 1, "false": 0}
# A spreadsheet writes TRUE and FALSE in its user's language.
_FLAGS = {
    **dict.fromkeys(("yes", "y", "t", "on", "ja", "oui", "wahr", "vrai", "verdadero", "vero"), 1),
    **dict.fromkeys(("no", "n", "f", "off", "nein", "non", "falsch", "faux", "falso"), 0),
}
_WHOLE = re.compile(r"[-+]?[0-9]{1,300}")
_PLAIN = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)")
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+(e[-+]?[0-9]+)?")
_GROUPED = re.compile(
    r"(?P<whole>[-+]?[1-9][0-9]{0,2}(?P<mark>[,. '\u2019\xa0\u202f])[0-9]{3}(?:(?P=mark)[0-9]{3})*)"
    r"(?:(?!(?P=mark))[.,](?P<fraction>[0-9]+))?"
)
ONE_MARK = "^\\s*[-+\u2212]?[1-9][0-9]{0,2}([.,])[0-9]{3}\\s*$"
THOUSANDS_OR_DECIMALS = (
    "whose mark may stand for thousands or for decimals "
    "(name the decimal mark, as in number(score, ',') or number(score, '.'))"
)

ISO_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[-+:.\dZ]*)?"
_MONTHS = "january february march april may june july august september october november december"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
ANY_DATE = (
    r"(?i)^\s*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?([-/. ]) ?"
    rf"(\d\d?|{_MONTH})(?:st|nd|rd|th)?[-/., ] ?(\d{{1,4}})"
    r"(?:,?[ T](\d\d?):(\d\d(?::\d\d(?:\.\d+)?)?) ?([ap]m)? ?(z|utc|gmt|[-+][\d:]+)?)?\s*$"
)
"""Three fields, the mark after the first of them, and maybe a time. Arrow can run it too."""
_NAME_THE_SPELLING = "name the spelling, as in date(day, '%d/%m/%Y')"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class AmbiguousError(ValueError):
    """The text is of the kind that was asked for, but has two meanings."""


def number(text: str) -> Number | None:
    text = text.strip().lower().replace("\u2212", "-")
    if _WHOLE.fullmatch(text):
        return int(text)
    if _PLAIN.fullmatch(text):
        return float(text)
    if text in MISSING or text in _TRUE_AND_FALSE:
        return _TRUE_AND_FALSE.get(text)
    grouped, has_decimal_comma = _GROUPED.fullmatch(text), _DECIMAL_COMMA.fullmatch(text)
    if grouped and has_decimal_comma:
        raise AmbiguousError(THOUSANDS_OR_DECIMALS)
    if grouped:
        whole = grouped["whole"].replace(grouped["mark"], "")
        return number(f"{whole}.{grouped['fraction']}" if grouped["fraction"] else whole)
    if has_decimal_comma:
        return float(text.replace(",", "."))
    raise ValueError("where a number must be")


def number_in(decimal_mark: str, text: str) -> Number | None:
    """With the mark for thousands or decimals settled, where the text leaves that open."""
    if found := re.match(ONE_MARK, text):
        return number(text.replace(found[1], "." if found[1] == decimal_mark else ""))
    return number(text)


def flag(text: str) -> Number | None:
    """1 or 0 for a word such as "yes", and a number as it is."""
    if (word := text.strip().lower()) in _FLAGS:
        return _FLAGS[word]
    try:
        return number(text)
    except ValueError:
        raise ValueError("where true or false must be (or compare with a text in quotes)") from None


def condition(text: str) -> Number | None:
    """As `flag`, but any other text is true, as in Python."""
    try:
        return flag(text)
    except ValueError:
        return text.strip() != "[]"


def time(text: str) -> int | None:
    """A time with no zone is in UTC."""
    text = text.strip()
    if text.lower() in MISSING:
        return None
    with contextlib.suppress(ValueError):
        return _microseconds(datetime.fromisoformat(text))
    if found := re.match(ANY_DATE, text.lower()):
        *date, hour, minutes, half, zone = found.groups(default="")
        hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
        clock = f"T{hours:02}:{minutes or '00'}{zone if zone[1:2].isdigit() else ''}"
        times = set()
        for day in _possible_days(*date):
            with contextlib.suppress(ValueError):
                times.add(_microseconds(datetime.fromisoformat(day + clock)))
        if len(times) > 1:
            raise AmbiguousError(
                f"which may have the day or the month first ({_NAME_THE_SPELLING})"
            )
        if times:
            return times.pop()
    if _PLAIN.fullmatch(text):
        raise ValueError(
            "a number where a date must be (it may count a spreadsheet's days, or seconds since "
            "1970: compare it with a number, or save dates as 2025-01-31)"
        )
    raise ValueError(f"where a date must be ({_NAME_THE_SPELLING}, or compare text with str())")


def time_in(spelling: str, text: str) -> int | None:
    if text.strip().lower() in MISSING:
        return None
    try:
        return _microseconds(datetime.strptime(text.strip(), spelling))
    except (ValueError, re.error):
        raise ValueError("which is not spelled as date() says") from None


def _possible_days(first: str, mark: str, second: str, third: str) -> list[str]:
    """As year-month-day. Some may not exist, such as one with a year of two digits."""
    if first.isdigit() and len(first) == 4:
        orders = [(first, second, third)]
    elif first.isalpha():
        orders = [(third, first, second)]
    elif second.isalpha() or mark == ".":
        orders = [(third, second, first)]
    else:
        orders = [(third, second, first), (third, first, second)]
    return [f"{year}-{_month_number(month):0>2}-{day:0>2}" for year, month, day in orders]


def _month_number(month: str) -> str:
    numbers = (n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(month))
    return str(next(numbers, month))


def _microseconds(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
