"""Azurite, standing in for Azure's Blob service. It has no hierarchical namespace."""

import base64
import hmac
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode
from uuid import uuid4

import httpx

from . import packages
from .base import HOST, Server

ACCOUNT, KEY = "lakefeedtest", base64.b64encode(b"a dummy key for Azurite").decode()


class Azurite(Server):
    """Its data is in memory."""

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"http://{HOST}:{self.port}/{ACCOUNT}"

    @staticmethod
    def install():
        return packages.npm("azurite", "3.35.0") / "azurite-blob"

    def prepare(self):
        options = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
        address = ["--blobHost", HOST, "--blobPort", self.port]
        return ["env", f"AZURITE_ACCOUNTS={ACCOUNT}:{KEY}", self.install(), *address, *options]

    def create_container(self, name):
        httpx.put(f"{self.url}/{name}?restype=container&{account_sas()}", trust_env=False).raise_for_status()


def account_sas(expiry="2999-01-01T00:00:00Z"):
    fields = {"sp": "rwdlac", "ss": "b", "srt": "sco", "st": "", "se": expiry, "sip": "", "spr": "", "sv": "2019-12-12"}
    signed = "\n".join([ACCOUNT, *fields.values(), ""])
    signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed.encode(), "sha256"))
    return urlencode({name: value for name, value in fields.items() if value} | {"sig": signature})


class AzureFront(ThreadingHTTPServer):
    """Stands before Azurite for what it lacks: Entra's tokens, and copies that finish after their answer.

    With `certificate`, the file to write one to, it speaks TLS, as a token service must. A request with a token that
    it gave out, and that has not expired, is passed on with a SAS. Deletes carry their login in the body, and fail.
    """

    def __init__(self, azurite, certificate=None):
        super().__init__((HOST, 0), _Handler)
        self.url = f"{'https' if certificate else 'http'}://{HOST}:{self.server_address[1]}"
        self.azurite = httpx.Client(base_url=f"http://{HOST}:{azurite.port}", trust_env=False)
        self.tokens, self.token_seconds = {}, 3600
        self.looks_at_pending_copy, self.pending = 0, {}  # for so many looks, a copy's target is empty
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(_write_certificate(certificate))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()
        self.azurite.close()

    def new_token(self):
        token = uuid4().hex
        self.tokens[token] = time.time() + self.token_seconds
        return {"access_token": token, "expires_in": self.token_seconds, "expires_on": int(self.tokens[token])}


def _write_certificate(path):
    subject = ["-subj", "/CN=test", "-addext", f"subjectAltName=IP:{HOST}"]
    key = path.with_suffix(".key")
    packages.run("openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-keyout", key, "-out", path, *subject)
    path.write_text(path.read_text() + key.read_text())
    return path


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def respond(self):
        answer = self.answer(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response_only(answer.status_code)
        answer.headers.pop("Transfer-Encoding", None)
        answer.headers.setdefault("Content-Length", str(len(answer.content)))
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.content)

    do_GET = do_HEAD = do_PUT = do_POST = respond

    def answer(self, body):
        front, path = self.server, self.path.partition("?")[0]
        if path.endswith("/openid-configuration"):
            places = ("authorization_endpoint", "token_endpoint", "issuer")
            return httpx.Response(200, json=dict.fromkeys(places, f"{front.url}/adfs/token"))
        if path.endswith("/token"):
            return httpx.Response(200, json=front.new_token() | {"token_type": "Bearer"})
        if front.tokens.get(self.headers.get("Authorization", "").removeprefix("Bearer "), 0) < time.time():
            return httpx.Response(401, text="<Error><Code>InvalidAuthenticationInfo</Code></Error>")
        headers = {name.lower(): value for name, value in self.headers.items()}
        del headers["authorization"], headers["host"]
        if source := headers.get("x-ms-copy-source"):
            headers["x-ms-copy-source"] = source.replace(front.url, str(front.azurite.base_url).rstrip("/"))
            front.pending[path] = front.looks_at_pending_copy
        url = f"{self.path}{'&' if '?' in self.path else '?'}{account_sas()}"
        answer = front.azurite.request(self.command, url, headers=headers, content=body)
        if self.command in ("GET", "HEAD") and front.pending.get(path):
            front.pending[path] -= 1
            answer.headers["Content-Length"] = "0"
            return httpx.Response(200, headers=answer.headers)
        return answer
