"""A second Python process that parses envelopes while there is a backlog.

Fetching and parsing both hold Python's global lock, so threads cannot do them side by side.

The process is a plain `subprocess` and not one of `multiprocessing`, which would run the host program's main module
again. It reads tasks from its standard input and ends when that closes, so it ends with its parent however the parent
ends. Nothing depends on it: a task that it does not finish is done in the parent.
"""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import IO, Any, TypeVar

import pyarrow as pa

_log = logging.getLogger(__name__)
_SMALL_BUFFER_BYTES = 32 << 10
_ALIGNMENT = 64  # as Arrow lays out its buffers

T = TypeVar("T")


class WorkerProcess:
    """One thread calls the methods. Any thread may wait for a result."""

    def __init__(self) -> None:
        self._child: _Child | None = None

    @property
    def pid(self) -> int | None:
        return self._child.process.pid if self._child else None

    def start(self) -> None:
        """Does nothing if it was started already, even if it has failed since."""
        if self._child is None:
            try:
                self._child = _Child()
            except OSError as error:
                _log.debug("no worker process: %s", error)

    def stop(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def submit(self, task: Callable[[], T], /) -> Callable[[], T]:
        """Returns a call that gives the task's result or raises its error. The task must have no other effect."""
        answer = self._child.submit(task) if self._child else None
        if answer is None:
            return task

        def result() -> T:
            found: list[T] = answer.result()
            return found[0] if found else task()

        return result


class _Child:
    def __init__(self) -> None:
        with ExitStack() as resources:
            shared_file = resources.enter_context(_unnamed_file()).fileno()
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({shared_file})"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[shared_file],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent, which still has a batch to commit.
            )
            resources.enter_context(self.process)
            self._resources = resources.pop_all()
        assert self.process.stdin and self.process.stdout
        self._channel = _Channel(self.process.stdout, self.process.stdin, shared_file)
        self._channel_thread = ThreadPoolExecutor(1, "lakefeed-worker-channel")
        self._first_answer: Future[list[Any]] | None = None
        self._has_ended = False

    def submit(self, task: Callable[[], T]) -> Future[list[T]] | None:
        """None if the caller had better do the task itself. The answer is a list of the result, or empty."""
        if self._first_answer is None:
            # The first task only makes the process import what it needs, and nobody waits for that.
            self._first_answer = self._channel_thread.submit(self._exchange, task)
            return None
        if self._has_ended or not self._first_answer.done():
            return None
        return self._channel_thread.submit(self._exchange, task)

    def close(self) -> None:
        self._has_ended = True
        self.process.kill()
        self._channel_thread.shutdown()
        with suppress(BrokenPipeError):  # A task may have been half sent.
            self._resources.close()

    def _exchange(self, task: Callable[[], T]) -> list[T]:
        if self._has_ended:
            return []
        try:
            self._channel.send(task)
            answer: list[T] = self._channel.receive()
        except Exception as error:
            if not self._has_ended:
                _log.warning("the worker process failed (%s), so ingest goes on without it", type(error).__name__)
            self._has_ended = True
            return []
        return answer


class _Channel:
    """Carries pickled objects between two processes that take turns.

    Large buffers go through a file that both have open, which costs a third of the CPU time that a pipe would.
    """

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], shared_file: int) -> None:
        self._incoming, self._outgoing, self._shared_file = incoming, outgoing, shared_file

    def send(self, value: object) -> None:
        places: list[slice] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            data = buffer.raw()
            if len(data) < _SMALL_BUFFER_BYTES:
                return True
            end = places[-1].stop if places else 0
            start = end + -end % _ALIGNMENT
            if os.pwrite(self._shared_file, data, start) < len(data):
                raise OSError("no room in the shared file")
            places.append(slice(start, start + len(data)))
            return False

        pickled = pickle.dumps(value, protocol=5, buffer_callback=stays_in_pickle)
        pickle.dump((pickled, places), self._outgoing)
        self._outgoing.flush()

    def receive(self) -> Any:
        """Raises EOFError once the other process has ended."""
        pickled, places = pickle.load(self._incoming)
        size = places[-1].stop if places else 0
        data = memoryview(pa.allocate_buffer(size))  # Arrow uses its memory again, where the system would clear it.
        if os.preadv(self._shared_file, [data], 0) < size:
            raise OSError("the shared file was read only in part")
        return pickle.loads(pickled, buffers=[data[place] for place in places])


def _unnamed_file() -> IO[bytes]:
    """In memory where the system can do that, since the records may hold values that a `mask` keeps off the disk."""
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("lakefeed"), "r+b")
    return tempfile.TemporaryFile()


def serve(shared_file: int) -> None:
    """The worker process's main function."""
    # Arrow imports pandas if it is installed, which takes longer than all the other imports together.
    sys.modules["pandas"] = None  # type: ignore[assignment]
    channel = _Channel(sys.stdin.buffer, sys.stdout.buffer, shared_file)
    with suppress(EOFError, BrokenPipeError):
        while True:
            task = channel.receive()
            try:
                answer = [task()]
            except Exception:  # The parent does the task again, and so meets the error itself.
                answer = []
            channel.send(answer)
