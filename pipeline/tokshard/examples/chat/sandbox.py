"""Runs a chat template as `transformers` does, under limits, and notes what it writes for whom.

The template's syntax tree is rewritten so that each loop reports its passes. All that is written
during a pass over a message belongs to that message. A macro's own loops report nothing, since its
text is written only when it returns.
"""

import datetime
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from itertools import accumulate, pairwise
from typing import Any, ClassVar, NamedTuple, NoReturn, cast

import jinja2
import jinja2.ext
import jinja2.parser
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from tokshard.examples.chat.limits import GROWING, Budget

Message = dict[str, Any]


class Rendering(NamedTuple):
    text: str
    stretches: dict[int, list[tuple[int, int]]]
    """By a message's index: where the text that was written for it starts and stops."""


class _Trace:
    """The state of the rendering that is under way."""

    def __init__(self, messages: list[Message], tools: Any) -> None:
        self.budget = Budget([messages, tools])
        self.pieces: list[str] = []
        self._indexes = {id(message): index for index, message in enumerate(messages)}
        self._owners: list[tuple[int, int | None]] = []
        """From which piece on each message, or none, is written for."""
        self._owning_loop: int | None = None
        self._pass: tuple[int, Any, int] | None = None
        """The latest pass over something that is no message: its loop, item and first piece."""

    def begin_pass(self, item: Any, loop: int) -> None:
        self.end_pass(loop)
        if self._owning_loop is None:
            self._pass = loop, item, len(self.pieces)
            self._own(item)

    def end_pass(self, loop: int) -> None:
        if self._owning_loop == loop:
            self._owners.append((len(self.pieces), None))
            self._owning_loop = None
        self._pass = None

    def note_item(self, value: Any, index: Any) -> None:
        """A loop over numbers is on a message once it has fetched `messages[number]`."""
        if self._pass and self._pass[1] is index and self._owning_loop is None:
            self._own(value)

    def _own(self, item: Any) -> None:
        if self._pass and (index := self._indexes.get(id(item))) is not None:
            self._owning_loop, _, first_piece = self._pass
            self._owners.append((first_piece, index))

    def rendering(self) -> Rendering:
        starts = [0, *accumulate(map(len, self.pieces))]
        stretches: dict[int, list[tuple[int, int]]] = {}
        for (first, index), (last, _) in pairwise(self._owners):
            if index is not None and starts[last] > starts[first]:
                stretches.setdefault(index, []).append((starts[first], starts[last]))
        return Rendering("".join(self.pieces), stretches)


# Unset while a template is compiled, which keeps Jinja2 from working out constants with no limit.
_trace: ContextVar[_Trace] = ContextVar("trace")


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks what has loss for `transformers`. Here it only is a scope."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: jinja2.parser.Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Namespace(jinja2.utils.Namespace):
    def __init__(self, *values: Any, **named: Any) -> None:
        super().__init__()
        for name, value in dict(*values, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):  # Python would take it for one of the object's own methods.
            raise jinja2.exceptions.SecurityError(f"a namespace cannot have the attribute {name!r}")
        super().__setitem__(name, value)

    def __repr__(self) -> str:
        return "<Namespace>"


class Sandbox(ImmutableSandboxedEnvironment):
    """The filters with a space in their names are ours, and no template can spell them."""

    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self, source: str, variables: Mapping[str, Any], date: str | None) -> None:
        """Raises TemplateSyntaxError."""
        extensions = [_Generation, jinja2.ext.LoopControlExtension]
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=extensions, optimized=False
        )
        del self.filters["random"], self.globals["lipsum"]  # A rerun must give the same text.
        self.filters["tojson"] = _to_json
        self.filters = {name: self.guarded(name, each) for name, each in self.filters.items()}
        self.filters |= {
            "begin pass": _begin_pass,
            "end pass": _end_pass,
            "get item": self._get_item,
            "pay for": _pay_for,
            "as text": self.as_text,
            "join texts": self._join_texts,
        }
        self.globals |= {
            "dict": lambda *values, **named: dict(*values, **named),
            "namespace": _Namespace,
            "raise_exception": _raise,
            "strftime_now": functools.partial(_format_date, date),
        }
        self._variables = {"documents": None, "add_generation_prompt": False, **variables}
        tree = _Instrument().visit(self.parse(source))
        self._template = self.from_string(tree.set_environment(self))

    def render(self, messages: list[Message], tools: Any = None, **variables: Any) -> Rendering:
        """Raises OverLimitError, or anything at all if the template fails."""
        token = _trace.set(trace := _Trace(messages, tools))
        try:
            variables = self._variables | variables | {"messages": messages, "tools": tools}
            for piece in self._template.generate(variables):
                trace.pieces.append(piece)
        finally:
            _trace.reset(token)
        return trace.rendering()

    def as_text(self, value: Any) -> str:
        text: str = _pay_for(str(value))
        return text

    def guarded(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """The filter, paying for its result."""
        first = int(hasattr(function, "jinja_pass_arg"))

        @functools.wraps(function)
        def filter(*values: Any, **named: Any) -> Any:
            budget = _trace.get().budget
            if name in GROWING:
                values = tuple(map(_unrolled, values))
                budget.check_growth(name, values[first], [*values[first + 1 :], *named.values()])
            return budget.pay_for(function(*values, **named))

        return filter

    def call(self, context: Any, function: Any, /, *values: Any, **named: Any) -> Any:
        budget, method = _trace.get().budget, getattr(function, "__wrapped__", function)
        is_built_in = isinstance(getattr(method, "__self__", None), str | bytes | int)
        if is_built_in and (name := method.__name__) in GROWING:
            values = tuple(map(_unrolled, values))
            given = [value for key, value in named.items() if not key.startswith("_")]
            operands = [method.__self__, *values, *given]
            subject, *others = reversed(operands) if name == "join" else operands
            budget.check_growth(name, subject, others)
        return budget.pay_for(super().call(context, function, *values, **named))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        budget = _trace.get().budget
        if operator != "+" and not (operator == "%" and isinstance(left, int | float)):
            budget.check_growth(operator, left, [right])
        return budget.pay_for(self.binop_table[operator](left, right))

    def _join_texts(self, values: list[Any]) -> Any:
        return self.concat(map(self.as_text, values))

    def _get_item(self, container: Any, index: Any) -> Any:
        _trace.get().note_item(value := self.getitem(container, index), index)
        return value


def _begin_pass(item: Any, loop: int | None) -> None:
    trace = _trace.get()
    trace.budget.pay_for("")
    if loop is not None:
        trace.begin_pass(item, loop)


def _end_pass(loop: int) -> None:
    _trace.get().end_pass(loop)


def _pay_for(value: Any) -> Any:
    return _trace.get().budget.pay_for(value)


def _unrolled(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


def _format_date(date: str | None, format: str) -> str:
    return datetime.datetime.fromisoformat(date or "").strftime(format)


def _raise(message: Any) -> NoReturn:
    raise jinja2.TemplateError(str(message))


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja2's own escapes HTML, and sorts the keys."""
    style = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **style)


def _filter(name: str, subject: nodes.Expr, *others: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(subject, name, list(others), [], None, None, lineno=subject.lineno)


_BUFFERED = (nodes.Macro, nodes.CallBlock, nodes.FilterBlock, nodes.AssignBlock, nodes.Block)


class _Instrument(NodeTransformer):
    def visit(self, node: Any, is_buffered: bool = False) -> Any:
        is_buffered |= isinstance(node, _BUFFERED) or getattr(node, "recursive", False)
        self.generic_visit(node, is_buffered)
        match node:
            case nodes.For(target=target):
                loop = nodes.Const(None if is_buffered else id(node))
                item = nodes.Name(target.name, "load") if isinstance(target, nodes.Name) else loop
                node.body.insert(0, nodes.ExprStmt(_filter("begin pass", item, loop)))
                node.test = node.test and _filter("pay for", cast(nodes.Expr, node.test))
                return node if is_buffered else [node, nodes.ExprStmt(_filter("end pass", loop))]
            case nodes.Output():
                node.nodes = [_filter("as text", each) for each in node.nodes]
            case nodes.Concat():
                return _filter("join texts", nodes.List(node.nodes, lineno=node.lineno))
            case nodes.Getitem(arg=nodes.Name()):
                return _filter("get item", node.node, node.arg)
            case (
                nodes.List()
                | nodes.Dict()
                | nodes.Tuple(ctx="load")
                | nodes.Getitem(arg=nodes.Slice())
                | nodes.Name(name="varargs" | "kwargs", ctx="load")
            ):
                return _filter("pay for", node)
        return node
