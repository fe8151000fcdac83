"""Works out the expression of `--where` for a batch, with Arrow's compute functions.

A value is an array with an item for each row. Null spreads as in SQL: a comparison with it is
null, and so is `not` of that. A row is kept only if the whole expression is true.
"""

import ast
import contextlib
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokshard.base.arrays import array_of, character_counts, to_arrow, true_rows, valid_rows
from tokshard.base.rows import InputRows
from tokshard.options.expression import Expression, constant, parse_expression

_FUNCTIONS = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.And: "and_kleene",
    ast.Or: "or_kleene",
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
}
_METHODS = {
    "startswith": "starts_with",
    "endswith": "ends_with",
    "lower": "utf8_lower",
    "upper": "utf8_upper",
    "strip": "utf8_trim_whitespace",
}
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)$"
_MISSING = r"(?i)^(|na|n/a|nan|null|none)$"
_FALSE = r"(?i)^(|0|false)$"


class Filter:
    def __init__(self, written: str) -> None:
        self._expression = parse_expression(written)

    def evaluate(
        self, rows: InputRows, *, is_trial: bool = False
    ) -> tuple[NDArray[np.bool_], dict[int, str]]:
        """Which rows to keep, and the bad ones: those with text where a number must be.

        In a trial, a column whose values are all of the wrong kind is a mistake in the expression.
        """
        evaluation = _Evaluation(self._expression, rows, is_trial)
        return true_rows(evaluation.truth(self._expression.tree)), evaluation.faults


class _Evaluation:
    def __init__(self, expression: Expression, rows: InputRows, is_trial: bool) -> None:
        self._expression = expression
        self._rows = rows
        self._is_trial = is_trial
        self.faults: dict[int, str] = {}

    def truth(self, node: ast.expr) -> pa.Array:
        value = self._value(node)
        if _is_text(value):  # In a CSV file, all is text.
            return pc.invert(pc.match_substring_regex(value, _FALSE))
        if _is_list(value):
            value = pc.list_value_length(value)
        return value if value.type == pa.bool_() else self._number(node, value).cast(pa.bool_())

    def _value(self, node: ast.expr) -> pa.Array:
        if name := self._expression.columns.get(node):
            return self._rows.columns[name]
        with contextlib.suppress(ValueError):
            return pa.repeat(_scalar(constant(node)), len(self._rows))
        match node:
            case ast.BoolOp(operator, operands):
                return reduce(getattr(pc, _FUNCTIONS[type(operator)]), map(self.truth, operands))
            case ast.UnaryOp(ast.Not(), operand):
                return pc.invert(self.truth(operand))
            case ast.UnaryOp(_, operand):
                return pc.negate(_as_double(self._number(operand)))
            case ast.BinOp(left, operator, right):
                return _arithmetic(operator, self._number(left), self._number(right))
            case ast.Compare(left, [ast.Is() | ast.IsNot() as operator]):
                return _negated(self._value(left).is_null(), isinstance(operator, ast.IsNot))
            case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [whole]):
                return _negated(self._is_in(left, whole), isinstance(operator, ast.NotIn))
            case ast.Compare(left, operators, others):
                pairs = zip(operators, pairwise([left, *others]), strict=True)
                return reduce(pc.and_kleene, (self._compare(each, *pair) for each, pair in pairs))
            case ast.Call(ast.Attribute(operand, method), arguments):
                function = getattr(pc, _METHODS[method])
                return function(self._text(operand), *map(constant, arguments))
        assert isinstance(node, ast.Call), "all that is left is len()"
        value = self._value(operand := node.args[0])
        if _is_list(value):
            return pc.list_value_length(value)
        return character_counts(self._text(operand, value))

    def _compare(self, operator: ast.cmpop, left: ast.expr, right: ast.expr) -> pa.Array:
        one = self._value(left)
        if (number := _same_number(one.type, right)) is not None:  # the usual case, in one step
            return pc.call_function(_FUNCTIONS[type(operator)], [one, number])
        other = self._value(right)
        one, other = self._like(left, one, other, right), self._like(right, other, one, left)
        if _is_number(one) and _is_number(other):
            one, other = _of_one_type(one, other)
        try:
            return pc.call_function(_FUNCTIONS[type(operator)], [one, other])
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid, pa.ArrowTypeError):
            why = f"{one.type} cannot be compared with {other.type}."
            raise self._expression.mistake(left, why) from None

    def _like(self, node: ast.expr, value: pa.Array, other: pa.Array, beside: ast.expr) -> pa.Array:
        """Converts a value so that it can be compared with `other`. A literal keeps its kind."""
        if value.type == pa.null() or other.type == pa.null():
            return pa.nulls(len(value), pa.bool_())
        if _is_text(value) and pa.types.is_temporal(other.type):
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return value.cast(other.type)
            try:  # A time with no zone is taken as UTC.
                return value.cast(pa.timestamp("us")).cast(other.type)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise self._expression.mistake(node, "write a date as '2025-01-31'.") from None
        if isinstance(node, ast.Constant):
            return value
        if _is_text(other) and isinstance(beside, ast.Constant):
            return value if pa.types.is_temporal(value.type) else self._text(node, value)
        if _is_text(value) and other.type == pa.bool_():
            return self.truth(node)
        if _is_number(other) and not _is_number(value):
            return self._number(node, value)
        return value

    def _is_in(self, left: ast.expr, whole: ast.expr) -> pa.Array:
        if not isinstance(whole, ast.Tuple | ast.List | ast.Set):
            return self._holds(whole, constant(left))
        value, items = self._value(left), list(map(constant, whole.elts))
        if texts := tuple(item for item in items if isinstance(item, str)):
            is_time = pa.types.is_temporal(value.type)
            text = value.cast(pa.string()) if is_time else self._text(left, value)
            found = pc.call_function("is_in", [text], _looking_for(texts, text.type))
        else:
            found = pa.repeat(_scalar(False), len(value))
        if numbers := [+item for item in items if isinstance(item, int | float)]:
            number = self._number(left, value)
            found = pc.or_(found, pc.is_in(*_of_one_type(number, _array(numbers))))
            value = value if texts else number
        if not value.null_count:
            return found
        unknown = _scalar(True) if None in items else pa.nulls(1, pa.bool_())[0]
        return pc.if_else(value.is_null(), unknown, found)

    def _holds(self, node: ast.expr, item: Any) -> pa.Array:
        """`item in column`, for a column of texts or of lists."""
        value = self._value(node)
        if not _is_list(value):
            return pc.match_substring(self._text(node, value), str(item))
        lists = value.to_pylist()
        found = np.array([item in (each or ()) for each in lists], np.int8)
        return to_arrow(found, valid_rows(value)).cast(pa.bool_())

    def _text(self, node: ast.expr, value: pa.Array | None = None) -> pa.Array:
        value = self._value(node) if value is None else value
        if _is_text(value):
            return value
        # A JSON file may have a stretch of rows whose values all happen to be numbers.
        if value.type != pa.null() and (self._is_trial or pa.types.is_nested(value.type)):
            raise self._expression.mistake(node, f"this is {value.type}, where text must be.")
        return value.cast(pa.string())

    def _number(self, node: ast.expr, value: pa.Array | None = None) -> pa.Array:
        value = self._value(node) if value is None else value
        if _is_number(value):
            return value
        if value.type in (pa.null(), pa.bool_()):
            return value.cast(pa.int64())
        if not _is_text(value):
            raise self._expression.mistake(node, f"this is {value.type}, where a number must be.")
        with contextlib.suppress(pa.ArrowInvalid):
            return value.cast(pa.int64())
        text = pc.utf8_trim_whitespace(value)
        is_number = pc.match_substring_regex(text, _NUMBER)
        is_missing = pc.match_substring_regex(text, _MISSING)
        wrong = np.flatnonzero(true_rows(pc.invert(pc.or_(is_number, is_missing)))).tolist()
        for index in wrong:
            what = f"{ast.unparse(node)} is {text[index].as_py()[:40]!r}, where a number must be"
            if self._is_trial and not true_rows(is_number).any():
                remedy = "Save numbers as 1234.5, or compare the column with a text in quotes."
                raise self._expression.mistake(node, f"{self._rows.bad_row(index, what)}. {remedy}")
            self.faults.setdefault(index, f"for --where, {what}")
        return pc.if_else(is_number, text, pa.nulls(1, text.type)[0]).cast(pa.float64())


@lru_cache(typed=True)
def _scalar(literal: object) -> pa.Scalar:
    return _array([literal])[0]


@lru_cache
def _same_number(kind: pa.DataType, node: ast.expr) -> pa.Scalar | None:
    """A literal number as a scalar of this type, if it loses nothing by that."""
    with contextlib.suppress(ValueError):  # ArrowInvalid is one too
        is_wide = kind in (pa.int32(), pa.int64(), pa.float64())
        if is_wide and type(literal := constant(node)) in (int, float):
            return _array([literal]).cast(kind)[0]
    return None


@lru_cache
def _looking_for(texts: tuple[str, ...], kind: pa.DataType) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(_cast(_array(list(texts)), kind))


def _array(literals: list[Any]) -> pa.Array:
    if isinstance(literals[0], str):
        return array_of(literals, pa.string())
    if isinstance(literals[0], bool):
        return to_arrow(np.array(literals, np.int8)).cast(pa.bool_())
    if all(type(each) is int and -(2**63) <= each < 2**63 for each in literals):
        return array_of(literals, pa.int64())
    if all(type(each) is int and 0 <= each < 2**64 for each in literals):
        return to_arrow(np.array(literals, np.uint64)).view(pa.uint64())
    return array_of([float(str(each)) for each in literals], pa.float64())


def _of_one_type(one: pa.Array, other: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Whole numbers stay exact."""
    are_whole = pa.types.is_integer(one.type) and pa.types.is_integer(other.type)
    for kind in (pa.int64(), pa.decimal128(20)) if are_whole else ():
        with contextlib.suppress(pa.ArrowInvalid):
            return _cast(one, kind), _cast(other, kind)
    return _as_double(one), _as_double(other)


def _arithmetic(operator: ast.operator, one: pa.Array, other: pa.Array) -> pa.Array:
    """Division by zero gives null."""
    if isinstance(operator, ast.Mod):  # Arrow has none. It is exact, as is needed for a hash.
        pairs = zip(*(each.to_pylist() for each in _of_one_type(one, other)), strict=True)
        rests = [float(a % b) if a is not None and b else None for a, b in pairs]
        return array_of(rests, pa.float64())
    one, other = _as_double(one), _as_double(other)
    if isinstance(operator, ast.Div):
        other = pc.if_else(other.cast(pa.bool_()), other, pa.nulls(1, other.type)[0])
    return pc.call_function(_FUNCTIONS[type(operator)], [one, other])


def _as_double(numbers: pa.Array) -> pa.Array:
    return _cast(numbers, pa.float64(), safe=False)


def _cast(value: pa.Array, kind: pa.DataType, *, safe: bool = True) -> pa.Array:
    """Even a cast that changes nothing takes longer than a comparison."""
    return value if value.type == kind else value.cast(kind, safe=safe)


def _negated(truth: pa.Array, negate: bool) -> pa.Array:
    return pc.invert(truth) if negate else truth


def _is_text(value: pa.Array) -> bool:
    return value.type in (pa.string(), pa.large_string())


def _is_number(value: pa.Array) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(is_kind(value.type) for is_kind in kinds)


def _is_list(value: pa.Array) -> bool:
    return isinstance(value, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)
