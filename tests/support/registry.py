"""A schema registry on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Registry(ThreadingHTTPServer):
    """`schemas` maps ids to Avro text. `authorization` is the header that it demands, and `outage` a status."""

    authorization = outage = None

    def __init__(self, schemas, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.schemas, self.requests = schemas, 0
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, id = self.server, self.path.rpartition("/")[2]
        registry.requests += 1
        if registry.outage or registry.authorization not in (None, self.headers["Authorization"]):
            status, reply = registry.outage or 401, {}
        elif id.isdigit() and int(id) in registry.schemas:
            status, reply = 200, {"schema": registry.schemas[int(id)]}
        else:
            status, reply = 404, {"error_code": 40403}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass
