"""The subcommands of `tokshard`. Each imports what it needs only when it is chosen."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from tokshard import __version__
from tokshard.base import logs
from tokshard.cli.flags import (
    Fields,
    SectionedCommand,
    build_arguments,
    flags_for,
    job_file,
    options_from,
    typed_flags,
)
from tokshard.cli.printing import echo, print_json, print_json_lines, print_report
from tokshard.cli.session import Session, execute
from tokshard.errors import UsageError
from tokshard.options.build import BUILD_FIELDS
from tokshard.options.count import COUNT_FIELDS
from tokshard.options.job import FIELDS, Job
from tokshard.options.mix import MIX_FIELDS, Mix

if TYPE_CHECKING:
    from tokshard.runner.stage import Stage


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns its exit code."""
    return execute(commands, arguments)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, "-V", "--version", message="tokshard %(version)s")
def commands() -> None:
    """Turns a text corpus into token columns: exactly, resumably and fast."""


def _about_an_output(function: Callable[..., Any]) -> click.Command:
    as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    return commands.command()(click.argument("output")(as_json(function)))


_its_tokenizer = click.option(
    "-t", "--tokenizer", metavar="NAME", help="The output's, if it has no .state folder."
)

_RUN_EXAMPLES = """\b
Examples:
  tokshard run corpus/ -t tokenizer.json -o out
  tokshard run 'news/*.jsonl' -t gpt2 -o packed --eos auto --pack concat --max-length 2048
  tokshard run job.toml --workers 8
"""


_MIX_EXAMPLES = """\b
Examples:
  tokshard mix out -o shuffled
  tokshard mix web=60 code=40 -o set --max-tokens 2B --holdout 0.5% --pack concat --max-length 2048
  tokshard mix out -o merged --no-shuffle --format megatron
"""
_BUILD_EXAMPLES = """\b
Examples:
  tokshard build sets.toml
  tokshard build sets.toml --prune --time-limit 50m --quiet
"""
_COUNT_EXAMPLES = """\b
Example:
  tokshard count corpus/ -t gpt2 -t Qwen/Qwen3-0.6B --by lang
"""


@commands.command(cls=SectionedCommand, epilog=_RUN_EXAMPLES)
@flags_for(FIELDS, "[JOB.toml] [INPUT]...")
@click.pass_context
def run(context: click.Context, /, arguments: tuple[str, ...], **_: Any) -> None:
    """Tokenize a corpus, or finish an earlier run of the same job.

    An INPUT is a file, a folder, a glob, a URL or hf://datasets/NAME. Flags override the job file.
    """
    job = Job(**_options(context, arguments, FIELDS))
    from tokshard.stages.run.stage import Tokenizing

    _attempt(context.obj, Tokenizing(job))


@commands.command(cls=SectionedCommand, epilog=_MIX_EXAMPLES)
@flags_for(MIX_FIELDS, "[JOB.toml] [SOURCE[=WEIGHT]]...")
@click.pass_context
def mix(context: click.Context, /, arguments: tuple[str, ...], **_: Any) -> None:
    """Make a training set of tokenized outputs: held out, weighted, shuffled and packed.

    A SOURCE is a complete, unpacked output of `run`. Weights are relative shares of the tokens.
    """
    job = Mix(**_options(context, arguments, MIX_FIELDS))
    from tokshard.stages.mix.stage import Mixing

    _attempt(context.obj, Mixing(job))


@commands.command(cls=SectionedCommand, epilog=_BUILD_EXAMPLES)
@flags_for(BUILD_FIELDS, "FILE.toml")
@click.pass_context
def build(context: click.Context, /, **_: Any) -> None:
    """Bring every run and mix of a build file up to date.

    Only new input is tokenized, and a mix is made again only if its sources or options changed.
    """
    from tokshard.building.build import Build
    from tokshard.building.file import read_build_file
    from tokshard.runner.places import logging_of

    file = read_build_file(*build_arguments(context, BUILD_FIELDS))
    session: Session = context.obj
    session.json = file.options.json
    if file.options.quiet:
        logs.hush()
    session.cleanup.enter_context(logging_of(*(step.job for step in file.steps)))
    session.build = Build(file)
    summary = session.build.execute()
    if session.json:
        print_json(summary.to_dict())


@commands.command(cls=SectionedCommand, epilog=_COUNT_EXAMPLES)
@flags_for(COUNT_FIELDS, "[JOB.toml] [INPUT]...")
@click.pass_context
def count(context: click.Context, /, arguments: tuple[str, ...], **_: Any) -> None:
    """Count a corpus's tokens under each of some tokenizers. Writes nothing.

    Give -t once for each tokenizer. No row is truncated or padded.
    """
    options = _options(context, arguments, FIELDS | COUNT_FIELDS, but="tokenizer")
    of_the_file = options.pop("tokenizer", None)
    tokenizers = context.params["tokenizer"] or [of_the_file]
    from tokshard.stages.count.report import count_report

    wanted = {name: value for name, value in options.items() if name in COUNT_FIELDS}
    print_report(count_report(wanted, tokenizers), context.obj.json)


@commands.command(cls=SectionedCommand)
@flags_for(MIX_FIELDS | FIELDS, "[JOB.toml] [INPUT or SOURCE]...")
@click.pass_context
def plan(context: click.Context, /, arguments: tuple[str, ...], **_: Any) -> None:
    """Show what `run`, `mix` or `build` would do with the same arguments. Writes nothing.

    With no tokenizer it plans a mix. With no output it plans for a new one.
    """
    from tokshard.inspect.plan import plan_report
    from tokshard.inspect.steps import build_plan
    from tokshard.stages.jobfile import command_for

    file = job_file(arguments)
    command = file and command_for(file)
    if command == "build":
        print_report(build_plan(*build_arguments(context, BUILD_FIELDS)), context.obj.json)
        return
    is_mix = command == "mix" if file else bool(arguments and not context.params["tokenizer"])
    if is_mix and arguments[0] == "mix" and not os.path.exists("mix"):
        arguments = arguments[1:]
    options = _options(context, arguments, MIX_FIELDS if is_mix else FIELDS)
    print_report(plan_report(Mix if is_mix else Job, options), context.obj.json)


@_about_an_output
def status(output: str, as_json: bool) -> None:
    """Show how far an output is, and whether a run is at work on it.

    Given a build file, it does so for every step.
    """
    if job_file((output,)) and not os.path.isdir(output):
        from tokshard.inspect.steps import build_status

        print_report(build_status(output), as_json)
    else:
        from tokshard.inspect.status import status_report

        print_report(status_report(output), as_json)


@_about_an_output
@click.option(
    "--sample",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Also compare N input rows with the tokenizers library, if it is installed.",
)
@click.option("--strict", is_flag=True, help="Fail if there is any warning.")
def verify(output: str, sample: int, strict: bool, as_json: bool) -> int:
    """Check that an output is complete and its parts are undamaged."""
    from tokshard.inspect.verify import verify_report

    report = verify_report(output, sample)
    print_report(report, as_json)
    return 1 if report.status != "ok" or (strict and report.warnings) else 0


@_about_an_output
@click.option("--by", metavar="COLUMN", help="Also give the figures for each value of a column.")
def stats(output: str, by: str | None, as_json: bool) -> None:
    """Show an output's lengths, and how much is cut, padded or unknown."""
    from tokshard.inspect.stats import stats_report

    print_report(stats_report(output, by), as_json)


@_about_an_output
@click.option(
    "--row", type=click.IntRange(min=0), default=0, metavar="N", help="The row, from 0. Default: 0."
)
@click.option("--color/--no-color", default=None, help="Default: colour on a terminal.")
@click.option("--all", "whole", is_flag=True, help="Show a long row whole, not its head and tail.")
@click.option("--split", metavar="NAME", help="Count only the rows of this split.")
@click.option(
    "--removed",
    type=click.IntRange(min=0),
    metavar="N",
    help="Show instead a document that a mix has removed, from 0, beside its match.",
)
def show(
    output: str,
    row: int,
    split: str | None,
    removed: int | None,
    whole: bool,
    color: bool | None,
    as_json: bool,
) -> None:
    """Show a row's tokens, ids, offsets and decoded text."""
    from tokshard.inspect.removals import removal_report
    from tokshard.inspect.show import show_report

    if removed is not None:
        if row or split:
            raise UsageError("--removed cannot go with --row or --split. Drop them.")
        print_report(removal_report(output, removed, whole=whole), as_json)
        return
    report = show_report(output, row, whole=whole, split=split)
    if as_json:
        print_json(report)
    else:  # The report escapes its data itself, since `print_report` would escape the colours too.
        echo(str(report), color=False if color is None and os.getenv("NO_COLOR") else color)


@commands.command()
@click.argument("output")
@click.option("-o", "--output", "page", required=True, metavar="FILE.html", help="Where to write.")
@_its_tokenizer
def report(output: str, page: str, tokenizer: str | None) -> None:
    """Write one self-contained web page about an output: what it holds, and what it has lost."""
    from tokshard.inspect.report import write_report

    write_report(output, page, tokenizer)


@commands.command()
@click.argument("output")
@click.option("--split", metavar="NAME", help="Give only the documents of this split.")
@_its_tokenizer
def decode(output: str, split: str | None, tokenizer: str | None) -> None:
    """Print an output's documents as text again, in JSON Lines."""
    from tokshard.inspect.decode import decode_documents

    print_json_lines(decode_documents(output, split, tokenizer))


def _options(
    context: click.Context, arguments: tuple[str, ...], fields: Fields, but: str | None = None
) -> dict[str, Any]:
    flags = {name: value for name, value in typed_flags(context).items() if name != but}
    options = options_from(arguments, flags, fields)
    context.obj.json = options.get("json", False)
    if options.get("quiet"):
        logs.hush()
    return options


def _attempt(session: Session, stage: "Stage") -> None:
    from tokshard.runner.attempt import Attempt
    from tokshard.runner.places import logging_of

    session.cleanup.enter_context(logging_of(stage.job))
    session.run = Attempt(stage)
    summary = session.run.execute()
    if stage.job.json:
        print_json(summary.to_dict())
