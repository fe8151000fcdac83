"""The `tokshard` command. Each subcommand imports what it needs only when it is chosen."""

import atexit
import contextlib
import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click
import msgspec

from tokshard import __version__
from tokshard.cli.flags import SectionedCommand, job_flags, job_from
from tokshard.errors import DataError, TokshardError, TryAgainError, UsageError
from tokshard.messages import logs
from tokshard.messages.log_file import logging_to
from tokshard.messages.wording import one_line

if TYPE_CHECKING:
    from tokshard.options.job import Job
    from tokshard.runners.attempt import Attempt
    from tokshard.runners.summary import Status


@dataclass
class _Session:
    """What `main` needs to report a failure in the form that the command was asked for."""

    json: bool
    is_run: bool
    run: "Attempt | None" = None
    signal: int | None = None
    warnings: list[str] = field(default_factory=list)
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


class _Stopped(BaseException):
    """A signal came. click would turn a KeyboardInterrupt into a message of its own."""


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, "-V", "--version", message="tokshard %(version)s")
def commands() -> None:
    """Turns a text corpus into token columns: exactly, resumably and fast."""


def _about_an_output(function: Callable[..., Any]) -> click.Command:
    as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    return commands.command()(click.argument("output")(as_json(function)))


_RUN_EXAMPLES = """\b
Examples:
  tokshard run corpus/ -t tokenizer.json -o out
  tokshard run 'news/*.jsonl' -t gpt2 -o packed --eos auto --pack concat --max-length 2048
  tokshard run job.toml --workers 8
"""


@commands.command(cls=SectionedCommand, epilog=_RUN_EXAMPLES)
@job_flags
@click.pass_context
def run(context: click.Context, /, **_: Any) -> None:
    """Tokenize a corpus, or finish an earlier run of the same job.

    An INPUT is a file, a folder, a glob, a URL or hf://datasets/NAME. Flags override the job file.
    """
    session: _Session = context.obj
    job = _job(context)
    from tokshard.runners.attempt import Attempt
    from tokshard.runners.places import check_log_file
    from tokshard.tokenizing.stage import Tokenizing

    check_log_file(job)
    session.cleanup.enter_context(logging_to(job.log_file))
    session.run = Attempt(Tokenizing(job))
    summary = session.run.execute()
    if job.json:
        _print_json(summary.to_dict())


@commands.command(cls=SectionedCommand)
@job_flags
@click.pass_context
def plan(context: click.Context, /, **_: Any) -> None:
    """Show what `run` would do with the same arguments. Writes nothing."""
    job = _job(context)
    from tokshard.reports.plan import plan_report

    _print(plan_report(job), job.json)


@_about_an_output
def status(output: str, as_json: bool) -> None:
    """Show how far an output is, and whether a run is at work on it."""
    from tokshard.reports.status import status_report

    _print(status_report(output), as_json)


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
    from tokshard.reports.verify import verify_report

    report = verify_report(output, sample)
    _print(report, as_json)
    return 1 if report.problems or (strict and report.warnings) else 0


@_about_an_output
@click.option("--by", metavar="COLUMN", help="Also give the figures for each value of a column.")
def stats(output: str, by: str | None, as_json: bool) -> None:
    """Show an output's lengths, and how much is cut, padded or unknown."""
    from tokshard.reports.stats import stats_report

    _print(stats_report(output, by), as_json)


@_about_an_output
@click.option(
    "--row", type=click.IntRange(min=0), default=0, metavar="N", help="The row, from 0. Default: 0."
)
@click.option("--color/--no-color", default=None, help="Default: colour on a terminal.")
@click.option("--all", "whole", is_flag=True, help="Show a long row whole, not its head and tail.")
def show(output: str, row: int, whole: bool, color: bool | None, as_json: bool) -> None:
    """Show a row's tokens, ids, offsets and decoded text."""
    from tokshard.reports.show import show_report

    report = show_report(output, row, whole=whole)
    if as_json:
        _print_json(report)
    else:  # The report escapes its data itself, since `_print` would escape the colours too.
        _echo(str(report), color=False if color is None and os.getenv("NO_COLOR") else color)


def _job(context: click.Context) -> "Job":
    job = job_from(context)
    context.obj.json = job.json
    if job.quiet:
        logs.hush()
    return job


def _print(report: msgspec.Struct, as_json: bool) -> None:
    if as_json:
        _print_json(report)
    else:
        _echo(logs.safe(str(report)))


def _print_json(value: object) -> None:
    # `json` escapes all but ASCII, which is safe in any locale and on any terminal.
    _echo(json.dumps(msgspec.to_builtins(value)))


def _echo(text: str, color: bool | None = None) -> None:
    try:
        click.echo(text, color=color)
    except BrokenPipeError:
        pass  # The reader, such as `head`, has all that it wants.
    except OSError as error:
        raise DataError(f"cannot write to stdout: {error.strerror}.") from None


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns its exit code."""
    if arguments is not None:
        return _execute(arguments)
    _prepare_process()
    code = _execute(sys.argv[1:])
    _wind_up_process(code)
    return code


def _execute(arguments: Sequence[str]) -> int:
    session = _Session(json="--json" in arguments, is_run=list(arguments[:1]) == ["run"])
    with logs.to_console(quiet=False), logs.collecting() as session.warnings, session.cleanup:
        try:
            with _stopping_on_signals(session):
                code = commands.main(arguments, "tokshard", standalone_mode=False, obj=session)
            return int(code or 0)
        except SystemExit:  # click's answer to a closed stdout
            raise
        except BaseException as error:
            return _report(session, error)


def _prepare_process() -> None:
    """Makes the process-wide settings that a caller of `main` from Python would not want."""
    # A daemon may start us with a stream closed, and the next file opened would take its place.
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            stream = open(os.devnull, "r+")  # noqa: SIM115 (open for good)
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
    # NumPy would start a thread for each CPU as it loads, and we multiply no matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and plans make many objects and little garbage, and at exit none is worth finding.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _wind_up_process(code: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and put 120 in place of our code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    if code > 128:
        os._exit(code)  # Python would wait for the threads that are still reading inputs.


@contextlib.contextmanager
def _stopping_on_signals(session: _Session) -> Iterator[None]:
    def stop(number: int, _frame: object) -> None:
        session.signal = session.signal or number
        raise _Stopped

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            # Once we are stopping, another signal must not cut the report short.
            signal.signal(number, signal.SIG_IGN if session.signal else handler)


def _report(session: _Session, error: BaseException) -> int:
    code, status, message = _explain(session, error)
    if session.run:
        message += session.run.kept_note()
    with contextlib.suppress(OSError):  # The exit code tells, if the streams cannot.
        error.show() if isinstance(error, click.ClickException) else logs.log.error(message)
    if session.json:
        with contextlib.suppress(DataError):
            _print_json(_failure_summary(session, status, logs.safe(message)))
    foreseen = TokshardError | click.ClickException | OSError | MemoryError
    if not (session.signal or isinstance(error, foreseen)):
        raise error  # a bug, so its traceback is wanted
    return code


def _failure_summary(session: _Session, status: "Status", message: str) -> dict[str, Any]:
    if session.run:
        return session.run.summary(status, message).to_dict()
    if session.is_run:
        from tokshard.runners.summary import Summary

        return Summary(status=status, warnings=session.warnings, error=message).to_dict()
    return {"status": status, "error": message}


def _explain(session: _Session, error: BaseException) -> tuple[int, "Status", str]:
    # A library may have caught `_Stopped` and raised something else, so the signal decides.
    if session.signal:
        name = signal.Signals(session.signal).name
        return 128 + session.signal, "interrupted", f"interrupted by {name}."
    if isinstance(error, click.ClickException):
        return UsageError.exit_code, "refused", error.format_message()
    if isinstance(error, UsageError):
        return error.exit_code, "refused", str(error)
    if isinstance(error, TryAgainError):
        return error.exit_code, "try_again", str(error)
    if isinstance(error, TokshardError):
        return error.exit_code, "failed", str(error)
    return 1, "failed", one_line(f"{type(error).__name__}: {error}.")
