"""What the monitor's tests share."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from lakefeed import clock
from lakefeed.lake.raw import FileChanges
from tests.support.events import Stream

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000


class Clock:
    """lakefeed's wall clock, which a test moves on instead of waiting."""

    def __init__(self, monkeypatch):
        self._real, self._ahead = clock.now_ms, 0
        monkeypatch.setattr(clock, "now_ms", self.now)

    def now(self):
        return self._real() + self._ahead

    def advance(self, ms):
        self._ahead += ms

    def set(self, ms):
        self._ahead = ms - self._real()


class Receiver(HTTPServer):
    """A webhook on loopback. It answers with `status`, and keeps the messages that it accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Hook)
        self.url, self.messages, self.status = f"http://127.0.0.1:{self.server_port}/services/s3cr3t", [], 200
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def take(self):
        taken, self.messages = self.messages, []
        return taken

    def events(self):
        return [(message["event"], message["title"], message["tables"]) for message in self.take()]

    def close(self):
        self.shutdown()
        self.server_close()


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.messages.append(message)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def refusing_address():
    """HOST:PORT of a database that is down. The port is bound, so that nothing else can answer there."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def watched(rig, name="items", rows=3, settings=None, **options):
    """A table whose first rows are in Kafka."""
    stream = Stream(name, **options)
    stream.now = clock.now_ms()
    rig.table(name, topics=[stream.topic], **{"snapshot": "none"} | (settings or {}))
    rig.create_topic(stream.topic, stream.partitions)
    rig.send([stream.insert(id=id, name="first") for id in range(1, rows + 1)])
    return stream


def findings(rig):
    """One round, in a monitor that knows only what the last one left in the lake."""
    result = rig.run("monitor", "--once", "--json", status=None)
    assert result.status == bool(result.json), result.err
    return result.json


def found(rig):
    return {(finding["table"], finding["probe"], finding["kind"]) for finding in findings(rig)}


def status(rig, name="items"):
    return rig.run("status", "--json", "--table", name).json["tables"][0]


def skip_record(rig, table, topic):
    """What a faulty consumer would do: the next record's offset is committed without its row."""

    def skip(state):
        state.offsets[topic][0] += 1
        return FileChanges()

    rig.raw(table).update(skip)
