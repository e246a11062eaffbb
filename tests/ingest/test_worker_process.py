"""The process that parses under a backlog: it changes no result, and ingest never depends on it."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial

import psutil
import pytest

from lakefeed.connectors import source_blocks
from lakefeed.debezium.connectors import UnknownConnector
from lakefeed.debezium.decoding.decoder import EnvelopeDecoder
from lakefeed.ingest.consumer import Ingest, IngestLimits
from lakefeed.ingest.worker_process import WorkerProcess
from tests.support.decoding import decoded, decoded_by, delivered
from tests.support.events import Stream
from tests.support.faults.helpers import await_events, following
from tests.support.rig import eventually


@contextmanager
def running_worker():
    worker = WorkerProcess()
    worker.start()
    try:
        eventually(lambda: worker.submit(os.getpid)() == worker.pid, "the worker's first answer")
        yield worker
    finally:
        worker.stop()


@pytest.fixture
def children(rig, monkeypatch):
    """The processes that are started from here on."""
    started, popen = [], subprocess.Popen

    def start(*arguments, **options):
        started.append(popen(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", start)
    return started


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_results_and_errors_are_those_of_the_parent():
    def in_worker(batch):
        decoder = EnvelopeDecoder([], {}, lambda _: None, 1 << 24, source_blocks())
        return decoded_by(decoder, decoder.prepare(batch, worker.submit))

    streams = [Stream(schemas=False, dialect=dialect, topic="items") for dialect in ("mysql", "postgres")]
    records = [stream.update(id=id, name="é" * (id % 99)) for id in range(1500) for stream in streams]
    records[7] = records[7]._replace(value=records[7].value[:-1])
    foreign = records[0]._replace(value=records[0].value.replace(b'"mysql"', b'"informix"'))
    with running_worker() as worker:
        for batch in (delivered(records, piece=700), delivered(records[:9])):
            assert in_worker(batch) == decoded(batch)
        with pytest.raises(UnknownConnector):
            in_worker(delivered([foreign]))
        assert worker.submit(os.getpid)() == worker.pid


def test_the_parent_takes_over_from_a_worker_that_was_killed(caplog):
    with running_worker() as worker:
        psutil.Process(worker.pid).kill()
        assert worker.submit(partial(len, bytes(1 << 20)))() == 1 << 20
        assert worker.submit(os.getpid)() == os.getpid()
    assert caplog.text.count("ingest goes on without it") == 1


def test_it_ends_with_a_killed_parent_whose_script_has_no_main_guard(tmp_path):
    script = tmp_path / "host.py"
    script.write_text("""
import os, sys
from lakefeed.ingest.worker_process import WorkerProcess
with open(sys.argv[1], "a") as runs:
    runs.write("run")
worker = WorkerProcess()
worker.start()
while worker.submit(os.getpid)() != worker.pid:
    os.sched_yield()
print(worker.pid, flush=True)
sys.stdin.read()
""")
    command = [sys.executable, script, tmp_path / "runs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        worker = psutil.Process(int(host.stdout.readline()))
        host.kill()
    eventually(lambda: has_ended(worker), "the worker's end")
    assert (tmp_path / "runs").read_text() == "run"


@pytest.mark.parametrize(("threshold", "started"), [(0, True), (3000, False)])
def test_a_drain_starts_it_only_for_a_backlog_and_ends_it(rig, items, children, threshold, started):
    rig.send(items.insert(id=id, name="x") for id in range(2000))
    config = rig.config
    limits = IngestLimits(decode_bytes=1, worker_backlog=threshold)
    Ingest(config, config.select(None), threading.Event(), limits).drain()
    assert [child.returncode is not None for child in children] == ([True] if started else [])
    assert sorted(rig.live("items")) == list(range(2000))


def test_a_consumer_that_has_caught_up_ends_it(rig, items, children):
    rig.send(items.insert(id=id, name="x") for id in range(2000))
    with following(rig, limits=IngestLimits(decode_bytes=1, worker_backlog=0)):
        await_events(rig, 2000)
        eventually(lambda: children and children[-1].returncode is not None, "the worker's end")
