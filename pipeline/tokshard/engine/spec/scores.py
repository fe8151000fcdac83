"""Reads a JSON number as the reference does, which is not always to the nearest double.

It gathers the digits in a 64-bit integer, rounds that to a double, and scales by a power of ten.
The last bit of a Unigram score can decide between two segmentations, so we round the same way.
"""

import math

_POWERS_OF_TEN = [float(f"1e{exponent}") for exponent in range(309)]


def parse_score(number: str) -> float:
    """The value of a valid JSON number; infinite if it is out of range."""
    whole, _, fraction = number.partition(".")
    if len(number) < 21 and fraction.isdigit():  # the usual form, whose digits all fit
        return float(whole + fraction) / _POWERS_OF_TEN[len(fraction)]

    mantissa, _, power = number.lower().partition("e")
    whole, _, fraction = mantissa.lstrip("-").partition(".")
    digits, whole_used = _gather(0, whole)
    digits, fraction_used = _gather(digits, fraction)
    exponent = len(whole) - whole_used - fraction_used
    if power:
        exponent += int(max(-1e10, min(1e10, float(power))))
    value = _scale(float(digits), exponent)
    return -value if number[0] == "-" else value


def _gather(digits: int, more: str) -> tuple[int, int]:
    """Appends digits for as long as the result fits in 64 bits, and counts them."""
    for used, digit in enumerate(more):
        longer = digits * 10 + int(digit)
        if longer >> 64:
            return digits, used
        digits = longer
    return digits, len(more)


def _scale(value: float, exponent: int) -> float:
    while exponent < -308 and value:
        value, exponent = value / 1e308, exponent + 308
    if not value:
        return value
    if exponent < 0:
        return value / _POWERS_OF_TEN[-exponent]
    return value * _POWERS_OF_TEN[exponent] if exponent <= 308 else math.inf
