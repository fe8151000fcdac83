"""Runs one command line: its signals, its exit code, and the report of its failure."""

import atexit
import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from tokshard.base import logs
from tokshard.base.wording import one_line
from tokshard.cli.printing import print_json
from tokshard.errors import DataError, TokshardError, UsageError

if TYPE_CHECKING:
    from tokshard.building.build import Build
    from tokshard.runner.attempt import Attempt
    from tokshard.runner.summary import Status


@dataclass
class Session:
    """What is needed to report a failure in the form that the command was asked for."""

    json: bool
    command: str
    run: "Attempt | None" = None
    build: "Build | None" = None
    signal: int | None = None
    warnings: list[str] = field(default_factory=list)
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


class _Stopped(BaseException):
    """A signal came. click would turn a KeyboardInterrupt into a message of its own."""


def execute(commands: click.Group, arguments: Sequence[str] | None) -> int:
    """Runs a command line, and returns its exit code."""
    if arguments is not None:
        return _execute(commands, arguments)
    _prepare_process()
    code = _execute(commands, sys.argv[1:])
    _wind_up_process(code)
    return code


def _execute(commands: click.Group, arguments: Sequence[str]) -> int:
    session = Session(json="--json" in arguments, command="".join(arguments[:1]))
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
    # Planning reads little, and Arrow's own allocator is slower to start than the system's.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # transformers would say at each import that it finds no PyTorch, which we do not need.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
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
def _stopping_on_signals(session: Session) -> Iterator[None]:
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


def _report(session: Session, error: BaseException) -> int:
    code, status, message = _explain(session, error)
    if session.run:
        message += session.run.standing.kept_note()
    with contextlib.suppress(OSError):  # The exit code tells, if the streams cannot.
        error.show() if isinstance(error, click.ClickException) else logs.log.error(message)
    if session.json:
        with contextlib.suppress(DataError):
            print_json(_failure_summary(session, status, logs.safe(message)))
    foreseen = TokshardError | click.ClickException | OSError | MemoryError
    if not (session.signal or isinstance(error, foreseen)):
        raise error  # a bug, so its traceback is wanted
    return code


def _failure_summary(session: Session, status: "Status", message: str) -> dict[str, Any]:
    if begun := session.run or session.build:
        return begun.summary(status, message).to_dict()
    if session.command == "build":
        return {"status": status, "steps": {}, "error": message}
    if session.command in ("run", "mix"):
        from tokshard.runner.summary import Summary

        return Summary(status=status, warnings=session.warnings, error=message).to_dict()
    return {"status": status, "error": message}


def _explain(session: Session, error: BaseException) -> tuple[int, "Status", str]:
    # A library may have caught `_Stopped` and raised something else, so the signal decides.
    if session.signal:
        name = signal.Signals(session.signal).name
        return 128 + session.signal, "interrupted", f"interrupted by {name}."
    if isinstance(error, click.ClickException):
        return UsageError.exit_code, "refused", error.format_message()
    if isinstance(error, TokshardError):
        return error.exit_code, error.status, str(error)
    return 1, "failed", one_line(f"{type(error).__name__}: {error}.")
