"""Looks into Unity Catalog's open server."""

import json
import uuid
from contextlib import contextmanager

from tests.real.catalogs.inspectors.base import Inspector
from tests.servers.base import HOST, free_port


class UnityInspector(Inspector):
    """Each test has a catalog of its own."""

    merged, names_versions = "items_delta", False
    later, later_needs = "items_history", {"mode": "history"}

    def __init__(self, server, client, folder):
        self.client, self.catalog, self.schema, self._folder = client, f"c_{uuid.uuid4().hex[:8]}", "shop", folder
        self.settings = {"url": server.url, "catalog": self.catalog, "token": server.token}
        self.reachable = {"catalogs": [{"unity": self.settings}], "defaults": {"database": self.schema}}
        self.unreachable = {"catalogs": [{"unity": self.settings | {"url": f"http://{HOST}:{free_port()}"}}]}
        self.absent = {"catalogs": []}
        self.post("catalogs", name=self.catalog)

    def post(self, path, **body):
        answer = self.client.post(path, json=body)
        assert answer.is_success, answer.text
        return answer.json()

    def names(self):
        answer = self.client.get("tables", params={"catalog_name": self.catalog, "schema_name": self.schema})
        return sorted(table["name"] for table in answer.raise_for_status().json()["tables"])

    def entry(self, name):
        return self.client.get(f"tables/{self.catalog}.{self.schema}.{name}").raise_for_status().json()

    def folder(self, name):
        return self.entry(name)["storage_location"].rpartition("/")[2]

    def create_foreign(self, name):
        self.post("schemas", name=self.schema, catalog_name=self.catalog)
        field = json.dumps({"name": "mine", "type": "integer", "nullable": True, "metadata": {}})
        self.post(
            "tables",
            name=name,
            catalog_name=self.catalog,
            schema_name=self.schema,
            table_type="EXTERNAL",
            data_source_format="DELTA",
            storage_location=(self._folder / "theirs").as_uri(),
            columns=[{"name": "mine", "type_text": "int", "type_name": "INT", "type_json": field, "position": 0}],
        )

    def annotate(self, name, column_comment, properties):
        columns = self.client.get(self._delta_path(name)).raise_for_status().json()["metadata"]["columns"]
        columns["fields"][1]["metadata"]["comment"] = column_comment
        self.update(
            name, {"action": "set-columns", "columns": columns}, {"action": "set-properties", "updates": properties}
        )

    def update(self, name, *updates):
        same_table = {"type": "assert-table-uuid", "uuid": self.entry(name)["table_id"]}
        self.post(self._delta_path(name), requirements=[same_table], updates=updates)

    def column_comment(self, name):
        return self.entry(name)["columns"][1]["comment"]

    def properties(self, name):
        return self.entry(name)["properties"]

    def _delta_path(self, name):
        return f"delta/v1/catalogs/{self.catalog}/schemas/{self.schema}/tables/{name}"


@contextmanager
def inspecting_unity(request):
    server = request.getfixturevalue("unity")
    with server.client() as client:
        yield UnityInspector(server, client, request.getfixturevalue("tmp_path"))
