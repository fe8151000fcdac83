"""Makes command-line flags of a job's options, and options of what was typed."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from tokshard.base.wording import some
from tokshard.errors import UsageError
from tokshard.options.declaring import CHECKS, RUNNING, SECTIONS, Field, convert, flag_of

F = TypeVar("F", bound=Callable[..., Any])
Fields = Mapping[str, Field]

_ARGUMENTS = ("inputs", "sources")
"""The options that are typed without a flag."""
_OVERRIDABLE = ("output", "shard_size")


class _Flag(click.Option):
    def __init__(self, names: list[str], section: str, **settings: Any) -> None:
        super().__init__(names, **settings)
        self.section = section


class SectionedCommand(click.Command):
    """Lists a job's flags under the headings that the manual gives them."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for section in SECTIONS:
            flags = [p for p in self.params if isinstance(p, _Flag) and p.section == section]
            if records := [text for flag in flags if (text := flag.get_help_record(ctx))]:
                with formatter.section(section):
                    formatter.write_dl(records)


def flags_for(fields: Fields, metavar: str) -> Callable[[F], F]:
    """Gives a command a flag for each field, and any number of `arguments`."""

    def decorate(command: F) -> F:
        for field in reversed(list(fields.values())):
            if field.name not in _ARGUMENTS:
                command = _flag(field)(command)
        return click.argument("arguments", nargs=-1, metavar=metavar)(command)

    return decorate


def _flag(field: Field) -> Callable[[F], F]:
    # click only collects the words. `Job` converts them, so that all three routes agree.
    option = field.option
    settings: dict[str, Any] = {"cls": _Flag, "section": option.section, "help": option.help}
    settings["multiple"] = True
    if field.type is bool:
        return click.option(f"{field.flag}/--no-{field.flag[2:]}", field.name, **settings)
    if field.many and field.choices:
        settings["help"] += f" Choose from: {', '.join(field.choices)}."
    if not field.required and field.default not in (None, ()):
        settings["help"] += f" Default: {field.default}."
    names = filter(None, (option.short, field.flag, field.name))
    metavar = option.metavar or "|".join(field.choices) or "N"
    return click.option(*names, metavar=metavar, **settings)


def _one_value(field: Field, typed: tuple[Any, ...]) -> Any:
    """Lists add up, and so do the conditions of --where."""
    if field.many or field.name == "where":
        return typed if field.option.parse else ",".join(typed)
    # A wrapper script may well override how a job runs, or where, but not what it writes.
    may_be_overridden = field.option.section in (CHECKS, RUNNING) or field.name in _OVERRIDABLE
    if not may_be_overridden and len(set(map(field.convert, typed))) > 1:
        values = some([repr(value) for value in typed])
        if field.type is bool:
            values = f"once as --no-{field.flag[2:]}"
        raise UsageError(f"{field.flag} is given more than once ({values}). Keep one.")
    return typed[-1]


def typed_flags(context: click.Context) -> dict[str, Any]:
    return {
        name: value
        for name, value in context.params.items()
        if name != "arguments" and context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def job_file(arguments: tuple[str, ...]) -> str | None:
    files = [argument for argument in arguments if argument.lower().endswith(".toml")]
    if len(files) > 1:
        raise UsageError(f"{files[0]} and {files[1]} are both job files. Run one at a time.")
    return files[0] if files else None


def _flag_values(flags: dict[str, Any], fields: Fields, command: str) -> dict[str, Any]:
    for name in flags.keys() - fields.keys():
        raise UsageError(f"{flag_of(name)} is no option of `tokshard {command}`. Drop it.")
    return {name: _one_value(fields[name], value) for name, value in flags.items()}


def build_arguments(context: click.Context, fields: Fields) -> tuple[str, dict[str, Any]]:
    """The path of a build file, and the options that flags override in it."""
    if len(arguments := context.params["arguments"]) != 1:
        raise UsageError("give one build file and no inputs, as in: tokshard build sets.toml")
    return arguments[0], convert(_flag_values(typed_flags(context), fields, "build"), fields)


def options_from(
    arguments: tuple[str, ...], flags: dict[str, Any], fields: Fields
) -> dict[str, Any]:
    """The options of a command that has `flags_for`. What is typed overrides the job file."""
    typed = _flag_values(flags, fields, "mix" if "sources" in fields else "run")
    file = job_file(arguments)
    (unflagged,) = fields.keys() & _ARGUMENTS
    typed[unflagged] = [argument for argument in arguments if argument != file] or None
    if not file:
        return convert(typed, fields)
    from tokshard.stages.jobfile import overridden, read_job_file

    return overridden(read_job_file(file, fields), convert(typed, fields))
