"""Parses the expression of `--where`. It has Python's syntax, and is never executed."""

import ast
import functools
import re
import sys
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokshard.errors import UsageError

TESTS_OF_TEXT = ("startswith", "endswith")
CHANGES_OF_TEXT = ("lower", "upper", "strip")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Mod)
_MOST_CHARACTERS, _MOST_DEPTH = 1_000_000, 50
_MOST_PARTS = 10_000
"""Every part of an expression costs time in every batch. A list after `in` counts as one part."""
_TEXT_OR_COMMENT = re.compile(r"""("(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?)|#[^\r\n]*""")


@dataclass(frozen=True)
class Expression:
    text: str
    tree: ast.expr
    columns: dict[ast.expr, str]
    """The nodes that name a column."""

    def mistake(self, node: ast.expr, why: str) -> UsageError:
        column = len(self.text.encode()[: node.col_offset].decode(errors="replace"))
        return _mistake(self.text, column, why)


class Place(NamedTuple):
    """A part of an expression, for messages."""

    expression: Expression
    node: ast.expr

    def __str__(self) -> str:
        written = self.expression.text.encode()[self.node.col_offset : self.node.end_col_offset]
        return written[:60].decode(errors="ignore")

    def mistake(self, why: str) -> UsageError:
        return self.expression.mistake(self.node, why)


def all_of(written: Any) -> str:
    """One expression, from one or from a list of several that must all hold."""
    several = [written] if isinstance(written, str) else written
    if not isinstance(several, list | tuple) or {*map(type, several)} != {str}:
        raise ValueError("give an expression, or a list of them")
    distinct: list[str] = list(dict.fromkeys(several))
    if len(distinct) == 1:
        return distinct[0]
    return " and ".join(f"({parse_expression(each).text})" for each in distinct)


@functools.lru_cache(maxsize=4)
def parse_expression(written: str) -> Expression:
    """Raises UsageError, with the place, for anything that `--where` does not have."""
    if len(written) > _MOST_CHARACTERS:
        raise UsageError(f"--where is longer than {_MOST_CHARACTERS:,} characters. Shorten it.")
    # As one line, so that a job file may spread it over several without brackets.
    lines = re.split("[\r\n]+", _TEXT_OR_COMMENT.sub(r"\1", written))
    text = " ".join(map(str.strip, lines)).strip()
    if surrogate := re.search("[\ud800-\udfff]", text):
        raise _mistake(text, surrogate.start(), "this is not valid UTF-8.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval").body
    except SyntaxError as error:
        why = f"{error.msg}. Compare with == and !=, and join with and, or and not."
        if "integer string conversion" in error.msg:
            raise _mistake(text, 0, "it has too large a number.") from None
        raise _mistake(text, (error.offset or len(text) + 1) - 1, why) from None
    except (ValueError, RecursionError, MemoryError):
        raise _mistake(text, 0, "it is nested too deeply, or has a NUL in it.") from None
    expression = Expression(text, tree, {})
    if _check(expression, tree, 0) > _MOST_PARTS:
        why = f"it has more than {_MOST_PARTS:,} parts. For many values, write x in (1, 2, 3)."
        raise expression.mistake(tree, why)
    if not expression.columns:
        raise expression.mistake(tree, "it names no column. Write a column's name without quotes.")
    return expression


def constant(node: ast.expr) -> Any:
    """The value of a literal. Raises ValueError for any other node."""
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(int() | float() as number)):
            return -number if isinstance(sign, ast.USub) else +number
    raise ValueError


def _check(expression: Expression, node: ast.expr, depth: int) -> int:
    """Gives the number of parts in the node."""
    if depth > _MOST_DEPTH:
        raise expression.mistake(node, f"it is nested more than {_MOST_DEPTH} deep. Simplify it.")
    if name := _column_name(node):
        expression.columns[node] = name
        return 1
    return 1 + sum(_check(expression, inner, depth + 1) for inner in _operands(expression, node))


def _operands(expression: Expression, node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Constant(str() | int() | float()):
            _check_literals(expression, [node])
            return []
        case ast.Constant(None):
            raise expression.mistake(node, "nothing compares with None. Write `is None`.")
        case ast.BoolOp(_, operands):
            return operands
        case ast.UnaryOp(ast.Not() | ast.USub(), operand):
            return [operand]
        case ast.BinOp(left, operator, right) if isinstance(operator, _ARITHMETIC):
            return [left, right]
        case ast.Compare(left, [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
            return [left]
        case ast.Compare(
            left, [ast.In() | ast.NotIn()], [ast.Tuple(items) | ast.List(items) | ast.Set(items)]
        ):
            _check_literals(expression, items)
            return [left]
        case ast.Compare(
            ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())) as item,
            [ast.In() | ast.NotIn()],
            [whole],
        ):
            return [item, whole]
        case ast.Compare(_, [ast.In() | ast.NotIn()]):
            raise expression.mistake(
                node, "`in` needs a list of values, such as ('en',) or ['en']."
            )
        case ast.Compare(left, operators, others) if not any(
            isinstance(each, ast.Is | ast.IsNot | ast.In | ast.NotIn) for each in operators
        ):
            return [left, *others]
        case ast.Call(ast.Name("len" | "str"), [operand], []):
            return [operand]
        case ast.Call(ast.Name("date"), [operand, ast.Constant(str()) as spelling], []):
            return [operand, spelling]
        case ast.Call(ast.Name("number"), [operand, ast.Constant("." | ",")], []):
            return [operand]
        case ast.Call(ast.Attribute(operand, method), [], []) if method in CHANGES_OF_TEXT:
            return [operand]
        case ast.Call(ast.Attribute(operand, method), [ast.Constant(str()) as text], []) if (
            method in TESTS_OF_TEXT
        ):
            return [operand, text]
    methods = ", ".join(f".{name}()" for name in TESTS_OF_TEXT + CHANGES_OF_TEXT)
    raise expression.mistake(
        node,
        "there is no such thing here. There are comparisons, and, or, not, in, is None, "
        f"+ - * / %, len(), str(), number(x, ','), date(day, '%d/%m/%Y') and {methods}.",
    )


def _check_literals(expression: Expression, items: list[ast.expr]) -> None:
    for item in items:
        try:
            value = constant(item)
        except ValueError:
            raise expression.mistake(item, "a list holds numbers, or text in quotes.") from None
        if type(value) is int and abs(value) > sys.float_info.max:
            raise expression.mistake(item, "this is too large a number.")
        if type(value) is str and re.search("[\ud800-\udfff]", value):
            raise expression.mistake(item, "this has a lone surrogate, as no valid text has.")


def _column_name(node: ast.expr) -> str | None:
    """`meta.url` and `meta["url"]` name a field. `column("my score")` names any column."""
    fields = []
    while True:
        match node:
            case ast.Attribute(node, field) | ast.Subscript(node, ast.Constant(str(field))):
                fields.append(field)
            case ast.Name(name) | ast.Call(ast.Name("column"), [ast.Constant(str(name))], []):
                return ".".join([name, *reversed(fields)])
            case _:
                return None


def _mistake(text: str, column: int, why: str) -> UsageError:
    start = max(column - 60, 0)
    shown = text[start : column + 40]
    return UsageError(
        f"--where, at character {column + 1}: {why}", f"  {shown}", f"  {' ' * (column - start)}^"
    )
