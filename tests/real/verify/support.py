"""Ways to make a lake wrong, and to watch what a database sends."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from tests.servers.base import HOST


def unseen(pipeline, *statements):
    """Changes that the connector never gets."""
    shop = pipeline.shop
    if shop.mysql:
        return shop.run("SET sql_log_bin = 0", *statements)
    [(publication,)] = shop.run("SELECT pubname FROM pg_publication")
    publish = f"ALTER PUBLICATION {publication} SET (publish = '{{}}')"
    return shop.run(
        "BEGIN", publish.format(""), *statements, publish.format("insert, update, delete, truncate"), "COMMIT"
    )


def verify(rig, *options, status=0):
    """The report of the only table."""
    [report] = rig.run("verify", "--json", "--rate", 0, *options, status=status).json
    return report


def found(report):
    """Each difference as its kind, its key and its columns."""
    assert len(report["differences"]) == report["missing"] + report["extra"] + report["changed"]
    return {(item["kind"], *item["key"].values(), *item["columns"]) for item in report["differences"]}


class Meter(socketserver.ThreadingTCPServer):
    daemon_threads = True
    sent = 0  # bytes, by the database


@contextmanager
def metered(rig, table):
    """Leads a table's `source` through a relay."""
    port, url = rig.shop.server.port, rig.settings["tables"][table]["source"]

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((HOST, port)) as database, suppress(ConnectionError):
                while data := (ready := select.select([database, self.request], [], [])[0][0]).recv(1 << 16):
                    meter.sent += len(data) * (ready is database)
                    (self.request if ready is database else database).sendall(data)

    with Meter((HOST, 0), Relay) as meter:
        threading.Thread(target=meter.serve_forever, args=[0.05]).start()
        rig.table(table, source=url.replace(f":{port}/", f":{meter.server_address[1]}/"))
        try:
            yield meter
        finally:
            meter.shutdown()
            rig.table(table, source=url)
