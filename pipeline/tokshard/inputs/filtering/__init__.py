"""Works out the expression of `--where` for a batch of rows.

One rule makes a table give the same rows from any format, in batches of any size: a value means
what its spelling means, whatever the values around it. The expression says which kind is wanted,
such as a number in `score > 0.5`, and `cells` reads each value as that kind. A value that cannot be
read so is a *doubt*. A row is bad if a doubt decides whether it is kept.
"""

import ast
import operator
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokshard.base.arrays import array_of, to_arrow
from tokshard.base.rows import InputRows
from tokshard.inputs.filtering import spellings
from tokshard.inputs.filtering.cells import Cells
from tokshard.inputs.filtering.comparing import (
    Choices,
    Value,
    cells_of,
    compare,
    is_null,
    numbers_of,
)
from tokshard.inputs.filtering.results import TRUE, Mask, Numbers, Truth
from tokshard.inputs.wanted import filter_key
from tokshard.options.expression import Place, constant, parse_expression

_OPERATORS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.true_divide,
    ast.Mod: np.remainder,
}
_METHODS = {
    "startswith": "starts_with",
    "endswith": "ends_with",
    "lower": "utf8_lower",
    "upper": "utf8_upper",
    "strip": "utf8_trim_whitespace",
}


class Filter:
    def __init__(self, written: str) -> None:
        self._expression = parse_expression(written)
        self._choices: dict[ast.expr, Choices] = {}

    def evaluate(self, rows: InputRows, *, is_trial: bool = False) -> tuple[Mask, dict[int, str]]:
        """Which rows to keep, and why each bad row is bad.

        In a trial, a batch in which all rows are bad shows a mistake in the expression.
        """
        columns = {}
        for node, name in self._expression.columns.items():
            if name not in columns:
                is_text = (key := filter_key(name)) not in rows.columns
                array = rows.columns[name if is_text else key]
                cells = Cells.of(array, self._place(node), rows.in_csv, rows.has_decimal_commas)
                columns[name] = replace(cells, kind="text") if is_text else cells
        truth = self._truth(self._expression.tree, columns)
        doubts = {
            row: each for row, each in sorted(truth.doubts.items()) if truth.most[row] == TRUE
        }
        if is_trial and len(doubts) == len(rows):
            raise doubts[0].place.mistake(f"{rows.bad_row(0, doubts[0].why)}.")
        return truth.is_true, {row: f"for --where, {each.why}" for row, each in doubts.items()}

    def _place(self, node: ast.expr) -> Place:
        return Place(self._expression, node)

    def _truth(self, node: ast.expr, columns: dict[str, Cells]) -> Truth:
        value = self._value(node, columns)
        if isinstance(value, Numbers):
            return Truth.of(value.values != 0, value.null, value.doubts)
        return value.condition if isinstance(value, Cells) else value

    def _value(self, node: ast.expr, columns: dict[str, Cells]) -> Value:
        if name := self._expression.columns.get(node):
            return columns[name]
        value, truth = partial(self._value, columns=columns), partial(self._truth, columns=columns)
        match node:
            case ast.Constant(bool(flag)):
                return Truth.of(np.array([flag]), np.False_, {})
            case ast.Constant(str(text)):
                return Cells.of_literals(array_of([text], pa.string()), self._place(node))
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
                return Numbers.of([constant(node)])._replace(is_literal=True)
            case ast.BoolOp(sign, operands):
                return reduce(_OPERATORS[type(sign)], map(truth, operands))
            case ast.UnaryOp(ast.Not(), operand):
                return ~truth(operand)
            case ast.UnaryOp(_, operand):
                return Numbers.of([0]).combined(np.subtract, numbers_of(value(operand)))
            case ast.BinOp(left, sign, right):
                one, other = numbers_of(value(left)), numbers_of(value(right))
                return one.combined(_OPERATORS[type(sign)], other)
            case ast.Compare(_, [ast.IsNot() | ast.NotIn()]):
                return ~self._test(node, columns)
            case ast.Compare():
                return self._test(node, columns)
        assert isinstance(node, ast.Call)
        return self._call(node, columns)

    def _test(self, node: ast.Compare, columns: dict[str, Cells]) -> Truth:
        """For `is not` and `not in`, the test without its `not`."""
        value, place = partial(self._value, columns=columns), self._place(node.left)
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot()]):
                return is_null(value(left))
            case ast.Compare(
                left, [ast.In() | ast.NotIn()], [ast.Tuple(all_) | ast.List(all_) | ast.Set(all_)]
            ):
                return self._choices_of(node.comparators[0], all_).hold(value(left), place)
            case ast.Compare(left, [ast.In() | ast.NotIn()], [whole]):
                cells = cells_of(value(whole), self._place(whole))
                return self._choices_of(left, [left]).are_in(cells)
            case ast.Compare(ast.Call(ast.Name("len"), [operand]), [ast.Eq()], [ast.Constant(0)]):
                lengths = cells_of(value(operand), place).with_blanks_as_text().lengths
                return lengths.among(Numbers.of([0]))
        pairs = pairwise(map(value, [node.left, *node.comparators]))
        tests = (
            compare(_OPERATORS[type(sign)], *pair, place)
            for sign, pair in zip(node.ops, pairs, strict=True)
        )
        return reduce(operator.and_, tests)

    def _choices_of(self, node: ast.expr, literals: list[ast.expr]) -> Choices:
        if node not in self._choices:
            self._choices[node] = Choices([*map(constant, literals)], self._place(node))
        return self._choices[node]

    def _call(self, node: ast.Call, columns: dict[str, Cells]) -> Value:
        if isinstance(node.func, ast.Attribute):
            function, (operand, *others) = node.func.attr, [node.func.value, *node.args]
        else:
            function, (operand, *others) = ast.unparse(node.func), node.args
        cells = cells_of(self._value(operand, columns), self._place(operand))
        arguments = [*map(constant, others)]
        if function == "len":
            return cells.lengths
        if function == "str":
            return replace(cells, array=cells.texts, kind="text")
        if function == "number":
            is_stored = cells.kind == "number"
            return cells if is_stored else cells.read_each(partial(spellings.number_in, *arguments))
        if function == "date":
            return cells if cells.kind == "time" else _as_dates(cells, *arguments)
        result = getattr(pc, _METHODS[function])(cells.texts, *arguments)
        return cells.truth(result) if result.type == pa.bool_() else replace(cells, array=result)


def _as_dates(cells: Cells, spelling: str) -> Cells:
    times = cells.read_each(partial(spellings.time_in, spelling))
    array = to_arrow(times.values.astype(np.int64), ~times.null).view(pa.timestamp("us"))
    return Cells(array, "time", cells.place, times.null, doubts=times.doubts)
