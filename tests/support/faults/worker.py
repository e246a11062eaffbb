"""Runs a lakefeed command that suffers the faults that are put in the file $FAULT. Each goes once it has struck.

With $REPEAT, the command runs again that many seconds after it ends, as under a scheduler.
"""

import errno
import json
import os
import resource
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from lakefeed.cli import main
from tests.support.faults.steps import watch

ORDER = Path(os.environ["FAULT"])
_busy = threading.Lock()
_skipped = 0


def strike(step, moment):
    global _skipped
    if not ORDER.exists() or not _busy.acquire(blocking=False):
        return
    fault = json.loads(ORDER.read_text())
    kind = fault["kind"]
    _skipped += 1
    if _skipped <= fault["skip"] or not _fits(kind, step, moment):
        _busy.release()
    elif kind == "full disk":  # the kernel refuses the writes, those of Rust and C++ too
        _limit_files(fault["bytes"])
        threading.Timer(1 + 2 * fault["delay"], _finish, [kind]).start()
    elif kind in ("kill", "terminate"):
        threading.Timer(fault["delay"], _finish, [kind]).start()
    else:
        _finish(kind)


def _fits(kind, step, moment):
    wanted = {"lost reply": ("commit", "after"), "pause before commit": ("commit", "before")}
    return wanted.get(kind, (step, moment)) == (step, moment)


def _limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def _finish(kind):
    global _skipped
    _limit_files(resource.RLIM_INFINITY)
    _skipped = 0
    ORDER.unlink()
    _busy.release()
    if kind in ("storage error", "lost reply"):
        raise OSError(errno.EIO, "Input/output error")
    if kind != "full disk":
        sent = signal.SIGSTOP if "pause" in kind else signal.SIGTERM if kind == "terminate" else signal.SIGKILL
        os.kill(os.getpid(), sent)


if __name__ == "__main__":
    watch(strike)
    while "REPEAT" in os.environ:
        with suppress(SystemExit, OSError):
            main()
        time.sleep(float(os.environ["REPEAT"]))
    main()
