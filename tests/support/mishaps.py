"""The real command, with trouble at a chosen shard: `mishaps FOLDER KIND@PART ARGUMENTS...`.

A worker that meets the trouble first writes its process id to a file `met-PID` in FOLDER.
"""

import logging
import os
import signal
import sys
import time
from pathlib import Path

from tokshard import cli
from tokshard.runner.work import OutputWork


def victims(folder):
    return [int(path.name.removeprefix("met-")) for path in Path(folder).glob("met-*")]


def install(folder, mishap):
    kind, _, part = mishap.partition("@")
    write = OutputWork.write

    def troubled(work, task):
        if task.part.endswith(part) and (kind == "die" or not victims(folder)):
            Path(folder, f"met-{os.getpid()}").touch()
            if kind in ("die", "die-once"):
                os.kill(os.getpid(), signal.SIGKILL)
            while not Path(folder, "go-on").exists():
                if kind == "chatter":  # Each record is too large for the pipe to take at once.
                    logging.getLogger("tokshard").debug("1 " * 50_000)
                else:
                    time.sleep(0.01)
        return write(work, task)

    OutputWork.write = troubled


if __name__ == "__main__":
    install(*sys.argv[1:3])
    del sys.argv[1:3]
    sys.exit(cli.main())
