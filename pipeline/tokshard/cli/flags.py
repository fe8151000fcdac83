"""Makes command-line flags of a job's options, and a job of what was typed."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from tokshard.errors import UsageError
from tokshard.messages.logs import warn
from tokshard.messages.wording import some
from tokshard.options.declaring import Field, convert
from tokshard.options.job import CHECKS, FIELDS, RUNNING, SECTIONS, Job

F = TypeVar("F", bound=Callable[..., Any])


class SectionedCommand(click.Command):
    """Lists a job's flags under the headings that the manual gives them."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for section in SECTIONS:
            flags = [p for p in self.params if FIELDS[str(p.name)].option.section == section]
            with formatter.section(section):
                formatter.write_dl([text for flag in flags if (text := flag.get_help_record(ctx))])


def job_flags(command: F) -> F:
    """Gives a command the arguments of `tokshard run`."""
    for field in reversed(FIELDS.values()):
        if field.name != "inputs":
            command = _flag(field)(command)
    return click.argument("inputs", nargs=-1, metavar="[JOB.toml] [INPUT]...")(command)


def _flag(field: Field) -> Callable[[F], F]:
    # click only collects the words. `Job` converts them, so that all three routes agree.
    option = field.option
    if field.type is bool:
        both = f"{field.flag}/--no-{field.flag[2:]}"
        return click.option(both, field.name, help=option.help)
    help = option.help
    if field.many and field.choices:
        help += f" Choose from: {', '.join(field.choices)}."
    if not field.required and field.default not in (None, ()):
        help += f" Default: {field.default}."
    return click.option(
        *filter(None, (option.short, field.flag)),
        field.name,
        multiple=True,
        metavar=option.metavar or "|".join(field.choices) or "N",
        help=help,
    )


def _one_value(field: Field, typed: Any) -> Any:
    if field.type is bool:
        return typed
    if field.many:
        return ",".join(typed)
    # A wrapper script may well override how a job runs, but hardly what it writes, or where.
    if (
        len(set(typed)) > 1
        and field.option.section not in (CHECKS, RUNNING)
        and field.name != "shard_size"
    ):
        values = some([repr(value) for value in typed])
        warn(f"{field.flag} is given more than once ({values}), and only the last counts.")
    return typed[-1]


def job_from(context: click.Context) -> Job:
    """The job of a command that has `job_flags`. What is typed overrides the job file."""
    typed = {
        name: _one_value(FIELDS[name], value)
        for name, value in context.params.items()
        if name != "inputs" and context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    arguments = context.params["inputs"]
    files = [argument for argument in arguments if argument.lower().endswith(".toml")]
    if len(files) > 1:
        raise UsageError(f"{files[0]} and {files[1]} are both job files. Run one at a time.")
    typed["inputs"] = [argument for argument in arguments if argument not in files] or None
    written = {}
    if files:
        from tokshard.cli.jobfile import read_job_file

        written = read_job_file(files[0])
    return Job(**(written | convert(typed, FIELDS)))
