"""Stand between lakefeed and a store on loopback, and answer as a busy or hosted one would."""

import json
import random
import re
import socket
import socketserver
import ssl
import struct
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import lz4.block

HOST = "127.0.0.1"


class _Serving:
    def __enter__(self):
        self.server.daemon_threads = True
        self.server.handle_error = lambda *_: None  # Tests kill clients in the middle of a request.
        self.port = self.server.server_address[1]
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


class BusyDynamoDB(_Serving):
    """Throttles a share of the writes, and leaves items of as many batches unprocessed."""

    def __init__(self, upstream, share=0.0):
        self.share, self.counts, self.random = share, Counter(), random.Random(8)
        self.before_write, self.refusing, self.request_sizes = lambda: None, False, []
        self._client = httpx.Client(base_url=upstream, timeout=120, trust_env=False)
        self._one_at_a_time = threading.Lock()  # Moto's tables are not safe for threads.
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_POST(self):
                status, reply = answer(self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                body = json.dumps(reply).encode()
                self.send_response(status)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server.server_address[1]}"

    def _answer(self, headers, request):
        action, held_back, items = headers["X-Amz-Target"].split(".")[1], {}, 0
        self.request_sizes.append(int(headers["Content-Length"]))
        if action in ("BatchWriteItem", "PutItem", "DeleteItem"):
            self.before_write()
            if self.refusing:
                return 400, {"__type": "com.amazonaws.dynamodb.v20120810#ValidationException", "message": "no"}
            if self.random.random() < self.share:
                self.counts["throttled"] += 1
                return 400, {"__type": "com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"}
            items = 1
        if action == "BatchWriteItem":
            [(table, writes)] = request["RequestItems"].items()
            if len(writes) > 1 and self.random.random() < self.share:
                request["RequestItems"], held_back = {table: writes[::2]}, {table: writes[1::2]}
                self.counts["unprocessed"] += 1
            items = len(request["RequestItems"][table])
        passed = {name: headers[name] for name in ("X-Amz-Target", "Authorization", "Content-Type")}
        with self._one_at_a_time:
            reply = self._client.post("/", content=json.dumps(request), headers=passed)
            self.counts.update({action: 1, "items": items})
        return reply.status_code, reply.json() | ({"UnprocessedItems": held_back} if held_back else {})


class LikeCosmos(_Serving):
    """Makes Cassandra behave as Cosmos DB's documentation says: TLS, a login, throughput and throttling."""

    _ERROR, _STARTUP, _READY, _AUTHENTICATE, _QUERY, _EXECUTE, _AUTH_RESPONSE, _AUTH_SUCCESS = 0, 1, 2, 3, 7, 10, 15, 16
    _HEAD = struct.Struct(">BBhBi")

    def __init__(self, upstream_port, certificate, login, throttle_every):
        self._upstream_port, self._login, self._every = upstream_port, login, throttle_every
        self.queries, self.counts = [], Counter()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate)
        self.server = socketserver.ThreadingTCPServer((HOST, 0), lambda client, *_: self._serve(client))

    def _serve(self, plain):
        with (
            suppress(OSError, struct.error),
            self._tls.wrap_socket(plain, server_side=True) as client,
            socket.create_connection((HOST, self._upstream_port)) as server,
        ):
            requests, replies = client.makefile("rb"), server.makefile("rb")
            while True:
                stream, opcode, body = self._read(requests)
                reply = self._own_reply(opcode, body)
                if reply is None:
                    server.sendall(self._frame(4, stream, opcode, self._for_cassandra(opcode, body)))
                    while (found := self._read(replies))[0] != stream:
                        client.sendall(self._frame(0x84, *found))  # an event
                    reply = found[1:]
                if opcode == self._STARTUP and reply[0] == self._READY:
                    reply = self._AUTHENTICATE, _short("org.apache.cassandra.auth.PasswordAuthenticator")
                client.sendall(self._frame(0x84, stream, *reply))

    def _own_reply(self, opcode, body):
        if opcode == self._AUTH_RESPONSE:
            if body[4:].decode().split("\0")[1:] == list(self._login):
                return self._AUTH_SUCCESS, struct.pack(">i", -1)
            return self._ERROR, struct.pack(">i", 0x0100) + _short("Invalid Cosmos DB account or key")
        if opcode == self._EXECUTE:
            self.counts["writes"] += 1
            if self.counts["writes"] % self._every == 0:
                self.counts["throttled"] += 1
                text = (
                    "Request rate is large: ActivityID=0, RetryAfterMs=20, Additional details='TooManyRequests (429)'"
                )
                return self._ERROR, struct.pack(">i", 0x1001) + _short(text)
        return None

    def _for_cassandra(self, opcode, body):
        if opcode != self._QUERY:
            return body
        end = 4 + int.from_bytes(body[:4])
        self.queries.append(body[4:end].decode())
        query = re.sub(rb" WITH cosmosdb_\w+ = \d+", b"", body[4:end])
        return len(query).to_bytes(4) + query + body[end:]

    def _read(self, file):
        _, flags, stream, opcode, size = self._HEAD.unpack(file.read(self._HEAD.size))
        body = file.read(size)
        if flags & 1 and body:
            body = lz4.block.decompress(body[3::-1] + body[4:])
        if flags & 8:  # Warnings come first.
            count, body = int.from_bytes(body[:2]), body[2:]
            for _ in range(count):
                body = body[2 + int.from_bytes(body[:2]) :]
        return stream, opcode, body

    def _frame(self, version, stream, opcode, body):
        return self._HEAD.pack(version, 0, stream, opcode, len(body)) + body


def _short(text):
    return len(text).to_bytes(2) + text.encode()
