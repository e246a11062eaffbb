"""fake-gcs-server, standing in for Google Cloud Storage, and a shim that gives it the XML API and a token service."""

import json
import threading
import time
from datetime import datetime
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from uuid import uuid4
from xml.sax.saxutils import escape

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from . import packages
from .base import HOST, Server


class FakeGcs(Server):
    """Its data is in memory."""

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"http://{HOST}:{self.port}"

    @staticmethod
    def install():
        return packages.go("github.com/fsouza/fake-gcs-server", "1.56.1")

    def prepare(self):
        options = ["-backend", "memory", "-scheme", "http", "-log-level", "error"]
        return [self.install(), "-host", HOST, "-port", self.port, *options]

    def create_bucket(self, name):
        httpx.post(f"{self.url}/storage/v1/b", json={"name": name}, trust_env=False).raise_for_status()


class XmlShim(ThreadingHTTPServer):
    """Turns the XML API of obstore and delta-rs into the emulator's JSON API, which decides on each precondition.

    A second write to a name within `write_gap` seconds gets 429, as at Google. Tokens last `token_seconds`, and one
    that has expired gets 401. As a proxy it refuses everything, so that no client can reach another host.
    It runs in the test's process, so delta-rs's `load_cdf`, which keeps Python's lock, would wait for it for ever.
    """

    request_queue_size = 128

    def __init__(self, emulator):
        super().__init__((HOST, 0), _Handler)
        self.address = f"{HOST}:{self.server_address[1]}"
        self.url = f"http://{self.address}"
        self.emulator = httpx.Client(base_url=emulator.url, trust_env=False, timeout=60)
        self.write_gap, self.throttled, self.token_seconds = 0, 0, 3600
        self.written_at, self.parts, self.tokens = {}, {}, {}
        self.one_write_at_a_time = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()
        self.emulator.close()

    def handle_error(self, *_):
        """A client hangs up on a large file once it has seen the headers."""

    def key_file(self, path):
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"type": "service_account", "client_email": "test@example.invalid", "project_id": "test"}
        keys = {"private_key": key.decode(), "private_key_id": "1", "token_uri": f"{self.url}/token"}
        path.write_text(json.dumps(account | keys))
        return str(path)


def _xml(name, fields):
    return f"<{name}>{''.join(f'<{tag}>{escape(str(text))}</{tag}>' for tag, text in fields.items())}</{name}>"


def _error(status, code):
    return status, _xml("Error", {"Code": code}), {}


def _object(bucket, name):
    return f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}"


def _headers(found):
    modified = format_datetime(datetime.fromisoformat(found["updated"]), usegmt=True)
    return {"ETag": f'"{found["md5Hash"]}"', "x-goog-generation": found["generation"], "Last-Modified": modified}


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def respond(self):
        status, body, headers = self.answer(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        body = body.encode() if isinstance(body, str) else body
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_CONNECT = respond

    def answer(self, body):
        if not self.path.startswith("/"):
            return _error(403, "NoOtherHost")
        url, shim = urlsplit(self.path), self.server
        if url.path in ("/", "/token") or url.path.startswith("/computeMetadata/"):
            return self.log_in(url.path)
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if token.count(".") != 2 and shim.tokens.get(token, 0) < time.time():  # delta-rs signs a JWT by itself
            return _error(401, "AuthenticationRequired")
        bucket, _, name = unquote(url.path[1:]).partition("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        if not name:
            return self.list(bucket, query)
        if self.command in ("GET", "HEAD"):
            with shim.one_write_at_a_time:
                return self.read(bucket, name)
        if self.command == "DELETE":
            return (204, "", {}) if shim.emulator.delete(_object(bucket, name)).is_success else self.missing(bucket)
        if "uploads" in query:
            return 200, _xml("InitiateMultipartUploadResult", {"UploadId": uuid4().hex}), {}
        if "partNumber" in query:
            shim.parts.setdefault(query["uploadId"], {})[int(query["partNumber"])] = body
            return 200, "", {"ETag": '"part"'}
        if "uploadId" in query:
            body = b"".join(part for _, part in sorted(shim.parts.pop(query["uploadId"]).items()))
        if source := self.headers.get("x-goog-copy-source"):
            copied = shim.emulator.get(_object(*unquote(source).split("/", 1)), params={"alt": "media"})
            if not copied.is_success:
                return self.missing(bucket)
            body = copied.content
        with shim.one_write_at_a_time:
            return self.write(bucket, name, body)

    def log_in(self, path):
        """As the OAuth and STS endpoints, and as a machine's metadata server."""
        answer = {"email": "test@example.invalid", "scopes": []}
        if path.endswith("/token"):
            token, seconds = uuid4().hex, self.server.token_seconds
            self.server.tokens[token] = time.time() + seconds
            answer = {"access_token": token, "expires_in": seconds, "token_type": "Bearer"}
        return 200, json.dumps(answer), {"Metadata-Flavor": "Google", "Content-Type": "application/json"}

    def missing(self, bucket):
        has_bucket = self.server.emulator.get(f"/storage/v1/b/{bucket}").is_success
        return _error(404, "NoSuchKey" if has_bucket else "NoSuchBucket")

    def read(self, bucket, name):
        found = self.server.emulator.get(_object(bucket, name))
        if not found.is_success:
            return self.missing(bucket)
        headers = _headers(found.json())
        if self.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
            return _error(412, "PreconditionFailed")
        if self.command == "HEAD":
            return 200, "", headers | {"Content-Length": found.json().get("size", 0)}
        wanted = {"Range": self.headers["Range"]} if "Range" in self.headers else {}
        content = self.server.emulator.get(_object(bucket, name), params={"alt": "media"}, headers=wanted)
        if content.status_code == 206:
            headers["Content-Range"] = content.headers["Content-Range"]
        return content.status_code, content.content, headers

    def write(self, bucket, name, body):
        shim, params = self.server, {"uploadType": "multipart", "name": name}
        if time.time() < shim.written_at.get((bucket, name), 0) + shim.write_gap:
            shim.throttled += 1
            return _error(429, "SlowDown")
        if generation := self.headers.get("x-goog-if-generation-match"):
            if not generation.isdigit():
                return _error(400, "InvalidArgument")
            params["ifGenerationMatch"] = generation
        edge = uuid4().hex
        start = f"--{edge}\r\nContent-Type: application/json\r\n\r\n{{}}\r\n--{edge}\r\nContent-Type: x/y\r\n\r\n"
        written = shim.emulator.post(
            f"/upload/storage/v1/b/{bucket}/o",
            params=params,
            content=start.encode() + body + f"\r\n--{edge}--".encode(),
            headers={"Content-Type": f"multipart/related; boundary={edge}"},
        )
        if not written.is_success:
            return _error(412, "PreconditionFailed") if written.status_code == 412 else self.missing(bucket)
        shim.written_at[bucket, name], headers = time.time(), _headers(written.json())
        return 200, _xml("CompleteMultipartUploadResult", {"ETag": headers["ETag"]}), headers

    def list(self, bucket, query):
        params = {name: query[name] for name in ("prefix", "delimiter") if name in query}
        answer = self.server.emulator.get(f"/storage/v1/b/{bucket}/o", params=params)
        if not answer.is_success:
            return self.missing(bucket)
        files = [
            _xml("Contents", {"Key": found["name"], "Size": found.get("size", 0), "LastModified": found["updated"]})
            for found in answer.json().get("items", [])
            if found["name"] > query.get("start-after", "")
        ]
        folders = [_xml("CommonPrefixes", {"Prefix": prefix}) for prefix in answer.json().get("prefixes", [])]
        return 200, f"<ListBucketResult>{''.join(files + folders)}</ListBucketResult>", {}
