"""Parses the expression of `--where`. It has Python's syntax, and is never executed."""

import ast
import functools
import warnings
from dataclasses import dataclass

from tokshard.errors import UsageError

TESTS_OF_TEXT = ("startswith", "endswith")
CHANGES_OF_TEXT = ("lower", "upper", "strip")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Mod)
_MOST_CHARACTERS, _MOST_DEPTH = 1_000_000, 50


@dataclass(frozen=True)
class Expression:
    text: str
    tree: ast.expr
    columns: dict[ast.expr, str]
    """The nodes that name a column."""

    def mistake(self, node: ast.expr, why: str) -> UsageError:
        column = len(self.text.encode()[: node.col_offset].decode(errors="replace"))
        return _mistake(self.text, column, why)


@functools.lru_cache(maxsize=4)
def parse_expression(written: str) -> Expression:
    """Raises UsageError, with the place, for anything that `--where` does not have."""
    # As one line, so that a job file may spread it over several without brackets.
    text = " ".join(line.strip() for line in written.splitlines()).strip()
    if len(text) > _MOST_CHARACTERS:
        raise UsageError(f"--where is longer than {_MOST_CHARACTERS:,} characters. Shorten it.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval").body
    except SyntaxError as error:
        hint = " Compare with == and !=, and join with and, or and not."
        raise _mistake(text, (error.offset or len(text) + 1) - 1, f"{error.msg}.{hint}") from None
    except (ValueError, RecursionError, MemoryError):
        raise _mistake(text, 0, "it is nested too deeply, or has a NUL in it.") from None
    expression = Expression(text, tree, {})
    _check(expression, tree, 0)
    if not expression.columns:
        raise expression.mistake(tree, "it names no column. Write a column's name without quotes.")
    return expression


def constant(node: ast.expr) -> object:
    """The value of a literal. Raises ValueError for any other node."""
    value = ast.literal_eval(node) if isinstance(node, ast.Constant | ast.UnaryOp) else ...
    if type(value) not in (str, int, float, bool, type(None)):
        raise ValueError
    return value


def _check(expression: Expression, node: ast.expr, depth: int) -> None:
    if depth > _MOST_DEPTH:
        raise expression.mistake(node, f"it is nested more than {_MOST_DEPTH} deep. Simplify it.")
    if name := _column_name(node):
        expression.columns[node] = name
        return
    for inner in _operands(expression, node):
        _check(expression, inner, depth + 1)


def _operands(expression: Expression, node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Constant(str() | int() | float()):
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
        case ast.Compare(ast.Constant(str() | int() | float()), [ast.In() | ast.NotIn()], [whole]):
            return [whole]
        case ast.Compare(_, [ast.In() | ast.NotIn()]):
            raise expression.mistake(
                node, "`in` needs a list of values, such as ('en',) or ['en']."
            )
        case ast.Compare(left, operators, others) if not any(
            isinstance(each, ast.Is | ast.IsNot | ast.In | ast.NotIn) for each in operators
        ):
            return [left, *others]
        case ast.Call(ast.Name("len"), [operand], []):
            return [operand]
        case ast.Call(ast.Attribute(operand, method), [], []) if method in CHANGES_OF_TEXT:
            return [operand]
        case ast.Call(ast.Attribute(operand, method), [ast.Constant(str())], []) if (
            method in TESTS_OF_TEXT
        ):
            return [operand]
    methods = ", ".join(f".{name}()" for name in TESTS_OF_TEXT + CHANGES_OF_TEXT)
    raise expression.mistake(
        node,
        "there is no such thing here. There are comparisons, and, or, not, in, is None, "
        f"+ - * / %, len() and {methods}.",
    )


def _check_literals(expression: Expression, items: list[ast.expr]) -> None:
    for item in items:
        try:
            constant(item)
        except (ValueError, TypeError):
            raise expression.mistake(item, "a list holds numbers, or text in quotes.") from None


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
