"""`python -m tests.end_to_end.model SEED...` prints each failing history without the steps that do not matter."""

import sys
import tempfile
from pathlib import Path

from tests.end_to_end.model.histories import history, play


def failure(setup, steps):
    with tempfile.TemporaryDirectory() as folder:
        try:
            play(Path(folder), setup, steps)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
    return None


def shortened(setup, steps):
    size = len(steps) // 2
    while size:
        for start in reversed(range(0, len(steps), size)):
            if failure(setup, fewer := steps[:start] + steps[start + size :]):
                steps = fewer
        size = min(size // 2, len(steps))
    return steps


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:]):
        setup, steps = history(seed)
        if failure(setup, steps):
            steps = shortened(setup, steps)
            print(f"{seed}: {setup}\n{steps}\n{failure(setup, steps)}", flush=True)
