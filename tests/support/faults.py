"""Runs the command with a fault at its Nth file operation, counted over all its processes.

It is a server, so that hundreds of runs share one start-up: each line on stdin is a JSON request,
is run in a fork, and gets a line on stdout.
"""

import errno
import io
import json
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from support import command
from tokshard.runner import pool

_FILE_OPERATIONS = {
    os: ("open", "write", "fsync", "replace", "unlink", "mkdir", "rmdir", "scandir"),
    io: ("open",),
}


def _install(folder, mode, at, count, trace, only):
    """Watches the operations on files in `folder`: all of them, or `only` those of some names."""
    paths = {}
    real_write = os.write

    def watched(name, real):
        def operation(target, *rest, **options):
            path = paths.get(target, "") if isinstance(target, int) else os.fsdecode(target)
            if not path.startswith(folder):
                return real(target, *rest, **options)
            with count.get_lock():
                count.value += 1
                now = count.value
            if (mode == "fail" and now == at) or (mode == "keep failing" and now >= at):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if mode == "crash" and now >= at:
                if name == "write":
                    real(target, rest[0][: len(rest[0]) // 2])
                os.killpg(0, signal.SIGKILL)
            result = real(target, *rest, **options)
            if name == "open" and isinstance(result, int):
                paths[result] = path
            destination = os.fsdecode(rest[0]) if name == "replace" else None
            real_write(trace, json.dumps([name, path, destination]).encode() + b"\n")
            return result

        return operation

    for module, names in _FILE_OPERATIONS.items():
        for name in names:
            if not only or name in only:
                setattr(module, name, watched(name, getattr(module, name)))


def _serve(request):
    count = multiprocessing.Value("i")
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.setsid()
            _install(
                request["folder"],
                request["mode"],
                request["at"],
                count,
                writing,
                request.get("only"),
            )
            result = command.tokshard(*request["arguments"])
            os.write(writing, json.dumps(["end", result.code, result.stderr]).encode() + b"\n")
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        trace = [json.loads(line) for line in pipe]
    os.waitpid(pid, 0)
    _, code, stderr = trace.pop() if trace and trace[-1][0] == "end" else (None, None, "")
    # A killed process may have died holding the counter's lock.
    return {"code": code, "stderr": stderr, "count": count.get_obj().value, "trace": trace}


if __name__ == "__main__":
    os.fsync = lambda descriptor: (
        None
    )  # as in conftest.py. Each call is still traced, and can fail.
    # First runs, with no worker, import here what every fork would otherwise import again.
    with tempfile.TemporaryDirectory() as scratch, patch.object(pool, "_can_fork", lambda: False):
        space = command.Workspace(Path(scratch))
        space.add("a")
        space.run()
        command.tokshard("mix", space.out, "-o", space.root / "set", "--workers", 1)
    for line in sys.stdin:
        print(json.dumps(_serve(json.loads(line))), flush=True)
