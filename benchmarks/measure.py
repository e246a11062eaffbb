"""Runs a contender in a new process, and watches that process and its children from outside."""

import json
import pkgutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import psutil

_SIGNAL = "benchmark "


@dataclass
class Measurement:
    wall: float
    cpu: float
    memory: float  # the peak of resident bytes, start-up included
    start_up: float  # imports, and a JVM's start with its warm-up
    start_up_cpu: float
    result: Any

    def from_launch(self) -> "Measurement":
        """With the start-up counted in the times."""
        return replace(self, wall=self.wall + self.start_up, cpu=self.cpu + self.start_up_cpu)


@contextmanager
def timed() -> Iterator[None]:
    """Marks, inside a contender, the block that counts."""
    _tell("start")
    yield
    _tell("stop")


def _tell(message: object) -> None:
    print(f"\n{_SIGNAL}{json.dumps(message)}", flush=True)
    sys.stdin.readline()


def measure(contender: Callable[..., Any], *arguments: object) -> Measurement:
    command = [sys.executable, "-m", __name__, f"{contender.__module__}:{contender.__name__}", json.dumps(arguments)]
    launched, peak, over = time.perf_counter(), [0], threading.Event()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        assert process.stdin and process.stdout
        tree = [psutil.Process(process.pid)]

        def total(quantity: Callable[[psutil.Process], float]) -> float:
            found = 0.0
            for member in tree:
                with suppress(psutil.Error):
                    found += quantity(member)
            return found

        def sample() -> None:
            count = 0
            while not over.wait(0.02):
                if (count := count + 1) % 25 == 0:  # finding children is the costly part
                    with suppress(psutil.Error):
                        tree[1:] = tree[0].children(recursive=True)
                peak[0] = max(peak[0], int(total(lambda member: member.memory_info().rss)))

        threading.Thread(target=sample, daemon=True).start()
        marks = []
        for line in process.stdout:
            if line.startswith(_SIGNAL):
                marks.append((time.perf_counter(), total(lambda m: sum(m.cpu_times()[:4])), line.removeprefix(_SIGNAL)))
                if len(marks) == 2:
                    over.set()
                process.stdin.write("\n")
        over.set()
    if process.returncode:
        raise SystemExit(f"{contender.__module__}.{contender.__name__} failed.")
    start, stop, result = marks
    return Measurement(
        wall=stop[0] - start[0],
        cpu=stop[1] - start[1],
        memory=peak[0],
        start_up=start[0] - launched,
        start_up_cpu=start[1],
        result=json.loads(result[2]),
    )


if __name__ == "__main__":
    _tell(pkgutil.resolve_name(sys.argv[1])(*json.loads(sys.argv[2])))
