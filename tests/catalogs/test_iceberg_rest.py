"""PyIceberg's REST client against a stand-in, which keeps its tables in SQLite, and a lake on S3."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pyiceberg import exceptions
from pyiceberg.catalog import load_catalog
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest, StagedTable

from tests.servers.base import HOST, OFFLINE
from tests.storage.conftest import bucket, moto  # noqa: F401
from tests.support.iceberg import rows, sqlite_properties

pytestmark = pytest.mark.platform
STATUSES = {
    exceptions.NoSuchTableError: 404,
    exceptions.NoSuchNamespaceError: 404,
    exceptions.CommitFailedException: 409,
}


def answer(catalog, method, path, body):
    def described(table):
        return {"metadata-location": table.metadata_location, "metadata": json.loads(table.metadata.model_dump_json())}

    match method, path:
        case "GET", ["config"]:
            return {"defaults": {}, "overrides": {}}
        case "GET", ["namespaces"]:
            return {"namespaces": catalog.list_namespaces()}
        case "POST", ["namespaces"]:
            return catalog.create_namespace(tuple(body["namespace"])) or body
        case "GET" | "HEAD", ["namespaces", namespace]:
            return {"namespace": [namespace], "properties": catalog.load_namespace_properties(namespace)}
        case "POST", ["namespaces", namespace, "tables"] if body["stage-create"]:
            schema = Schema.model_validate(body["schema"])
            staged = catalog.create_table_transaction((namespace, body["name"]), schema, body["location"])
            return {"metadata": json.loads(staged.table_metadata.model_dump_json())}
        case "GET", ["namespaces", namespace, "tables", name]:
            return described(catalog.load_table((namespace, name)))
        case "POST", ["namespaces", namespace, "tables", name]:
            request = CommitTableRequest.model_validate(body)
            table = StagedTable((namespace, name), None, "", None, catalog)
            return described(catalog.commit_table(table, request.requirements, request.updates))
        case "DELETE", ["namespaces", namespace, "tables", name]:
            return catalog.drop_table((namespace, name)) or {}


@pytest.fixture
def rest(rig, moto, bucket):  # noqa: F811
    """Only the server and the reader are told how to reach the bucket."""
    s3 = {"s3.endpoint": moto.url, "s3.region": OFFLINE["AWS_REGION"], "s3.resolve-region": "false"}
    s3 |= {"s3.access-key-id": "dummy", "s3.secret-access-key": "dummy"}
    catalog, requests = load_catalog("default", **sqlite_properties(rig), **s3), []

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            requests.append((self.command, self.path, self.headers["Authorization"]))
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
            try:
                status, document = 200, answer(catalog, self.command, self.path.split("?")[0].split("/")[2:], body)
            except tuple(STATUSES) as error:
                status = STATUSES[type(error)]
                document = {"error": {"message": str(error), "type": type(error).__name__, "code": status}}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else json.dumps(document).encode())

        do_GET = do_POST = do_HEAD = do_DELETE = respond

        def log_message(self, *_):
            pass

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        properties = {"uri": f"http://{HOST}:{server.server_port}", "token": "letmein", "lakefeed.suffix": "_ice"}
        rig.configure(lake=f"s3://{bucket}/lake", catalogs=[{"iceberg": properties}], defaults={"database": "shop"})
        yield catalog, requests
        server.shutdown()


def test_a_table_is_made_changed_erased_and_dropped_with_no_purge(rig, items, rest):
    catalog, requests = rest
    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    items.columns |= {"n": "int32"}
    rig.send([items.insert(id=2, name="b", n=2)])
    rig.sync()
    rig.run("erase", "items", "--where", "id = 1", "--yes")
    table = catalog.load_table("shop.items_ice")
    assert table.location().startswith("s3://") and rows(table) == {2: {"id": 2, "name": "b", "n": 2}}

    rig.run("drop", "items", "--yes")
    [drop] = [path for method, path, _ in requests if method == "DELETE"]
    assert "purgerequested=true" not in drop.lower() and catalog.list_tables("shop") == []
    assert {login for _, _, login in requests} == {"Bearer letmein"}
