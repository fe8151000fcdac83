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
from typing import Any, ClassVar, NoReturn, cast

import jinja2
import jinja2.ext
import jinja2.parser
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from tokshard.examples.chat.limits import COSTLY, Budget
from tokshard.examples.chat.trace import Rendering, Trace
from tokshard.examples.chat.values import Object

# Unset while a template is compiled, which keeps Jinja2 from working out constants with no limit.
_trace: ContextVar[Trace] = ContextVar("trace")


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


class _Dict:
    """What a template may do with `dict`."""

    def __call__(self, *values: Any, **named: Any) -> Object:
        return dict(*values, **named)

    def fromkeys(self, *values: Any) -> dict[Any, Any]:
        return dict.fromkeys(*values)

    def __repr__(self) -> str:
        return "<dict>"


class Sandbox(ImmutableSandboxedEnvironment):
    """The filters with a space in their names are ours, and no template can spell them."""

    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self, jinja: str, variables: Mapping[str, Any], date: str | None) -> None:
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
            "pay for list": _pay_for_list,
            "as text": self.as_text,
            "as value": self.as_value,
        }
        self.globals |= {
            "dict": _Dict(),
            "namespace": _Namespace,
            "raise_exception": _raise,
            "strftime_now": functools.partial(_format_date, date),
        }
        self._variables = {"documents": None, "add_generation_prompt": False, **variables}
        tree = self.parse(jinja)
        self.escapes = tree.find(nodes.EvalContextModifier) is not None
        self.separators = set(_separators(tree))
        """The fixed texts at which the template divides others, or which it replaces in them."""
        tree = _Instrument().visit(tree)
        self._template = self.from_string(tree.set_environment(self))

    def render(self, messages: list[Object], tools: Any = None, /, **variables: Any) -> Rendering:
        """Raises OverLimitError, or anything at all if the template fails."""
        token = _trace.set(trace := Trace(messages, Budget([messages, tools, variables])))
        try:
            variables = self._variables | variables | {"messages": messages, "tools": tools}
            for piece in self._template.generate(variables):
                trace.pieces.append(piece)
            trace.budget.check_size(sum(map(len, trace.pieces)))
        finally:
            _trace.reset(token)
        return trace.rendering()

    def as_text(self, value: Any) -> str:
        """Text that is marked as safe from `autoescape` stays so."""
        text: str = _pay_for(value if isinstance(value, str) else str(value))
        return text

    def as_value(self, text: str) -> Any:
        """The result of `~`."""
        return _pay_for(text)

    def guarded(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """The filter, paying for its result."""
        first = int(hasattr(function, "jinja_pass_arg"))

        @functools.wraps(function)
        def filter(*values: Any, **named: Any) -> Any:
            budget = _trace.get().budget
            if name in COSTLY:
                values = tuple(map(_unrolled, values))
                budget.check_ahead(name, values[first], [*values[first + 1 :], *named.values()])
            return budget.pay_for(function(*values, **named))

        return filter

    def call(self, context: Any, function: Any, /, *values: Any, **named: Any) -> Any:
        budget, method = _trace.get().budget, getattr(function, "__wrapped__", function)
        is_built_in = isinstance(getattr(method, "__self__", None), str | bytes | int)
        if is_built_in and (name := method.__name__) in COSTLY:
            values = tuple(map(_unrolled, values))
            given = [value for key, value in named.items() if not key.startswith("_")]
            operands = [method.__self__, *values, *given]
            subject, *others = reversed(operands) if name == "join" else operands
            budget.check_ahead(name, subject, others)
        return budget.pay_for(super().call(context, function, *values, **named))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        budget = _trace.get().budget
        if operator != "+" and not (operator == "%" and isinstance(left, int | float)):
            budget.check_ahead(operator, left, [right])
        return budget.pay_for(self.binop_table[operator](left, right), has_old_items=True)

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


def _pay_for_list(value: Any) -> Any:
    return _trace.get().budget.pay_for(value, has_old_items=True)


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
    budget = _trace.get().budget
    if indent is None and budget.size_of(separators) < 1000:
        return json.dumps(value, ensure_ascii=ensure_ascii, **style)
    budget.check_size(1000 * (indent if isinstance(indent, int) else budget.size_of(indent)))
    pieces = json.JSONEncoder(ensure_ascii=ensure_ascii, **style).iterencode(value)
    return "".join(map(budget.pay_for, pieces))


def _separators(tree: nodes.Template) -> Iterator[str]:
    for node in tree.find_all((nodes.Call, nodes.Filter)):
        match node:
            case (
                nodes.Call(node=nodes.Getattr(attr="split" | "replace"), args=[first, *_])
                | nodes.Filter(name="replace", args=[first, *_])
            ) if isinstance(first, nodes.Const) and isinstance(first.value, str):
                yield first.value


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
                fixed = [each for each in node.nodes if isinstance(each, nodes.TemplateData)]
                node.nodes = [
                    each if isinstance(each, nodes.TemplateData) else _filter("as text", each)
                    for each in node.nodes
                ]
                return [*(nodes.ExprStmt(_filter("pay for", each)) for each in fixed), node]
            case nodes.Concat():
                node.nodes = [_filter("as text", each) for each in node.nodes]
                return _filter("as value", node)
            case nodes.Getitem(arg=nodes.Name()):
                return _filter("get item", node.node, node.arg)
            case nodes.List() | nodes.Getitem(arg=nodes.Slice()):
                return _filter("pay for list", node)
            case (
                nodes.Dict()
                | nodes.Tuple(ctx="load")
                | nodes.Name(name="varargs" | "kwargs", ctx="load")
            ):
                return _filter("pay for", node)
        return node
