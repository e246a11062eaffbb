"""Ranges of the token ring, and reading several at once."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class TokenRange(NamedTuple):
    after: int
    upto: int

    @property
    def share(self) -> float:
        """Its part of the whole ring, from 0 to 1."""
        return (self.upto - self.after) / (RING.upto - RING.after)


RING = TokenRange(-(1 << 63), (1 << 63) - 1)  # no partition has the least token


def remaining(done: Iterable[TokenRange], pieces: int) -> list[TokenRange]:
    """What `done` leaves of the ring, cut so that the whole ring would make `pieces` ranges."""
    ranges: list[TokenRange] = []
    reached = RING.after
    for after, upto in [*sorted(done), TokenRange(RING.upto, RING.upto)]:
        if after > reached:
            count = max(1, round(TokenRange(reached, after).share * pieces))
            cuts = [reached + (after - reached) * at // count for at in range(count + 1)]
            ranges += [TokenRange(*ends) for ends in pairwise(cuts)]
        reached = max(reached, upto)
    return ranges


def in_parallel(
    read: Callable[[TokenRange], Iterable[T]], ranges: list[TokenRange], threads: int, stop: threading.Event
) -> Generator[T, None, None]:
    """What the reads yield, as it comes. A failure, or closing the iterator early, sets `stop` and ends them all."""
    results: queue.Queue[T] = queue.Queue(threads)

    def hand_over(result: T) -> bool:
        """Waits for room in the queue. Returns False if `stop` is set first."""
        while not stop.is_set():
            with suppress(queue.Full):
                results.put(result, timeout=0.1)
                return True
        return False

    def work(tokens: TokenRange) -> None:
        if stop.is_set():
            return
        for result in read(tokens):
            if not hand_over(result):
                return

    with ThreadPoolExecutor(threads) as pool:
        tasks = [pool.submit(work, tokens) for tokens in ranges]
        try:
            while tasks or not results.empty():
                with suppress(queue.Empty):
                    yield results.get(timeout=0.02)
                for task in [task for task in tasks if task.done()]:
                    task.result()
                    tasks.remove(task)
        except BaseException:
            stop.set()
            raise
