"""Answers that Databricks documents and Unity's open server does not give, from a stand-in on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lakefeed.catalogs import configured
from lakefeed.errors import LakefeedError, Unavailable, UsageError
from lakefeed.table_models import model_of
from tests.support.rig import Rig

TOKEN = "dapi-0123456789"


class Workspace(ThreadingHTTPServer):
    """Has the catalog `main` and no Delta API. It gives the `refusals` first, one for each request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refusals, self.tables, self.schemas, self.requests = [], {}, {"default", "others"}, []

    def answer(self, method, path, body):
        kind, _, name = path.partition("?")[0].removeprefix("/api/2.1/unity-catalog/").partition("/")
        self.requests.append((method, kind))
        if self.refusals:
            return self.refusals.pop(0)
        if name.startswith("main.others.") or (method, kind) == ("POST", "schemas"):
            return 403, {"error_code": "PERMISSION_DENIED", "message": "User lacks a privilege"}
        if (kind, name) == ("schemas", ""):  # its first page is empty
            last = {"schemas": [{"name": schema} for schema in sorted(self.schemas)]}
            return 200, last if "page_token=2" in path else {"next_page_token": "2"}
        if (kind, name) == ("catalogs", "main") or (kind == "schemas" and name.removeprefix("main.") in self.schemas):
            return 200, {"name": name}
        if (method, kind) == ("POST", "tables"):
            return 200, self.tables.setdefault(f"main.{body['schema_name']}.{body['name']}", body)
        if kind == "tables" and name in self.tables:
            return 200, self.tables.pop(name) if method == "DELETE" else self.tables[name]
        return 404, {"error_code": "NOT_FOUND", "message": f"No {kind} there"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        assert self.headers["Authorization"] == f"Bearer {TOKEN}"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, reply = self.server.answer(self.command, self.path, body)
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def workspace():
    with Workspace() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def unity(rig, url, token=TOKEN):
    rig.configure(catalogs=[{"unity": {"url": url, "catalog": "main", "token": token}}])
    [catalog] = configured(rig.config)
    return catalog


@pytest.fixture
def bare_rig(tmp_path):
    rig = Rig(tmp_path)
    rig.table("items", topics=["items"])
    return rig


@pytest.mark.parametrize(
    ("status", "reply", "kind", "fix"),
    [
        (401, {"message": f"{'x' * 390} {TOKEN} has expired"}, LakefeedError, "`unity.token`"),
        (403, "<html>Invalid access token</html>", LakefeedError, "privileges"),
        (404, {"error_code": "CATALOG_DOES_NOT_EXIST"}, LakefeedError, "`unity.catalog`"),
        (429, {"error_code": "REQUEST_LIMIT_EXCEEDED"}, Unavailable, "rate limit"),
        (502, "", Unavailable, "try again"),
        (303, "", LakefeedError, "`unity.url`"),
        (200, "<html>Sign in</html>", Unavailable, "`unity.url`"),
    ],
)
def test_a_refusal_has_its_fix_and_no_part_of_the_token(bare_rig, workspace, status, reply, kind, fix):
    workspace.refusals = [(status, reply)] * 20
    with pytest.raises(LakefeedError) as raised:
        unity(bare_rig, workspace.url).check()
    assert isinstance(raised.value, Unavailable) == (kind is Unavailable)
    assert fix in raised.value.fix
    assert TOKEN[:6] not in str(raised.value)


def test_a_throttled_request_is_repeated(bare_rig, workspace):
    workspace.refusals = [(429, {}), (503, {})]
    unity(bare_rig, f"{workspace.url}/api/2.1/unity-catalog/", f"{TOKEN}\n").check()
    assert workspace.requests == [("GET", "catalogs")] * 3


@pytest.mark.parametrize(("url", "token"), [("workspace.example", TOKEN), ("http://127.0.0.1:1", f"{TOKEN}\nmore")])
def test_a_setting_that_cannot_be_sent_is_refused(bare_rig, url, token):
    with pytest.raises(UsageError, match="unity") as raised:
        unity(bare_rig, url, token)
    assert TOKEN not in str(raised.value)


def test_without_the_delta_api_an_entry_stays_and_the_merge_names_the_repair(rig, items, workspace):
    unity(rig, workspace.url)
    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    items.columns["size"] = "int64"
    rig.send([items.insert(id=2, size=5)])
    rig.run("ingest", "--drain")

    assert "REPAIR TABLE main.default.items_delta SYNC METADATA" in rig.run("merge", status=1).err
    assert ("DELETE", "tables") not in workspace.requests
    assert rig.merged("items").keys() == {1, 2}
    rig.run("drop", "items", "--yes")  # past an empty page, and a schema that it may not look into
    assert workspace.tables == {}


def test_a_new_entry_has_sparks_spelling_of_types_and_unitys_of_s3(rig, items, workspace):
    price = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    items.columns = {
        "id": "int32",
        "sizes": {"type": "array", "items": {"type": "int64"}},
        "price": price | {"parameters": {"scale": "2", "connect.decimal.precision": "10"}},
    }
    rig.send([items.insert(id=1)])
    rig.sync()
    store, table = rig.store, rig.config.table("items")
    store.hadoop_url = "s3a://bucket/my lake/{}".format
    unity(rig, workspace.url).sync(store, table, model_of(table))

    entry = workspace.tables["main.default.items_delta"]
    assert entry["storage_location"] == "s3://bucket/my%20lake/merged/items"
    assert [(c["type_name"], c["type_text"], c["type_precision"], c["type_scale"]) for c in entry["columns"][:3]] == [
        ("INT", "int", 0, 0),
        ("ARRAY", "array<bigint>", 0, 0),
        ("DECIMAL", "decimal(10,2)", 10, 2),
    ]
    rig.table("items", database="new")
    assert "grant CREATE SCHEMA" in rig.run("merge", status=1).err
