import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import httpx
import pytest

from tests.servers.base import HOST
from tests.servers.s3 import Moto
from tests.storage.clouds import abfss_bucket, azurite, cloud_bucket, fake_gcs, gs_bucket, shim  # noqa: F401


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    with Moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture
def bucket(moto, monkeypatch):
    name = uuid4().hex
    moto.client("s3").create_bucket(Bucket=name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.url)
    return name


@pytest.fixture
def proxy(moto, bucket, monkeypatch):
    """Stands before Moto, and leaves out the headers in `ignored`. `before_put` gets the path of each PUT.

    The next PUTs are carried out but answered with the statuses in `put_statuses`. `methods` lists the requests.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            while "Transfer-Encoding" in self.headers:  # Arrow sends chunks.
                size = int(self.rfile.readline(), 16)
                body += self.rfile.read(size + 2)[:size]
                if not size:
                    break
            left_out = ("transfer-encoding", "expect", *server.ignored)
            headers = {name: value for name, value in self.headers.items() if name.lower() not in left_out}
            if self.command == "PUT":
                server.before_put(self.path)
            with one_at_a_time:  # Moto tests a condition and writes in two steps.
                answer = client.request(self.command, self.path, headers=headers, content=body)
            server.methods.append(self.command)
            if self.command == "PUT" and server.put_statuses:
                answer = httpx.Response(server.put_statuses.pop(), headers={"Content-Length": "0"})
            self.send_response_only(answer.status_code)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward

        def log_message(self, *_):
            pass

    one_at_a_time = threading.Lock()
    with httpx.Client(base_url=moto.url, trust_env=False) as client, ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.ignored, server.before_put = (), lambda _: None
        server.methods, server.put_statuses = [], []
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{server.server_address[1]}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
