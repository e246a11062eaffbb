import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.servers.database import CONNECTORS


class Connect(HTTPServer):
    """The one call that lakefeed makes to Kafka Connect. The real tests make it to a real one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.connectors = f"http://127.0.0.1:{self.server_port}", {}

    def add(self, prefix, kind="mysql", state="RUNNING", **overrides):
        """With the documented settings. An override of None removes one."""
        settings = json.loads((CONNECTORS / f"{kind}.json").read_text())["config"] | {"topic.prefix": prefix}
        status = {"connector": {"state": "RUNNING"}, "tasks": [{"id": 0, "state": state}]}
        self.connectors[prefix] = {"info": {"config": settings | overrides}, "status": status}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/connectors?expand=info&expand=status" else 404)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.connectors).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def connect():
    with Connect() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
