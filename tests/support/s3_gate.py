"""A proxy before an S3 server that gives the refusals which only AWS gives."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx

from tests.servers.base import HOST

KMS_KEY = "arn:aws:kms:us-east-1:123456789012:key/lake"


class Request(NamedTuple):
    method: str
    path: str  # with the query
    headers: httpx.Headers

    @property
    def creates_object(self):
        """A part of an upload takes its encryption from the request that began the upload."""
        query = self.path.partition("?")[2]
        return (self.method == "PUT" and "partNumber" not in query) or (self.method == "POST" and "uploads" in query)


def refusal(status, code, **headers):
    return httpx.Response(status, headers=headers, text=f"<Error><Code>{code}</Code><Message>No</Message></Error>")


def kms_policy(request):
    """A bucket policy that denies each write which does not name the key."""
    asked = [request.headers.get(f"x-amz-server-side-encryption{name}") for name in ("", "-aws-kms-key-id")]
    return refusal(403, "AccessDenied") if request.creates_object and asked != ["aws:kms", KMS_KEY] else None


@contextmanager
def gate_before(url):
    """`rule` gives a request's answer, or None to let it pass. `passed` and `refused` list the requests."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            while "Transfer-Encoding" in self.headers:
                size = int(self.rfile.readline(), 16)
                body += self.rfile.read(size + 2)[:size]
                if not size:
                    break
            headers = [pair for pair in self.headers.items() if pair[0].lower() not in ("transfer-encoding", "expect")]
            request = Request(self.command, self.path, httpx.Headers(headers))
            with one_at_a_time:
                answer = gate.rule(request)
                (gate.refused if answer else gate.passed).append(request)
                answer = answer or client.request(self.command, self.path, headers=headers, content=body)
            self.send_response_only(answer.status_code)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(answer.content)

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward

        def log_message(self, *_):
            pass

    one_at_a_time = threading.Lock()
    client = httpx.Client(base_url=url, trust_env=False, timeout=60)
    with client, ThreadingHTTPServer((HOST, 0), Handler) as gate:
        gate.url, gate.rule = f"http://{HOST}:{gate.server_port}", lambda _: None
        gate.passed, gate.refused = [], []
        threading.Thread(target=gate.serve_forever, args=(0.02,), daemon=True).start()
        yield gate
        gate.shutdown()
