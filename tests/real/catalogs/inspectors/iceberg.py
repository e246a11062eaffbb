import uuid
from contextlib import contextmanager

import pyarrow as pa
from pyiceberg.catalog import load_catalog

from tests.real.catalogs.inspectors.base import Inspector
from tests.servers.base import HOST, free_port
from tests.support.iceberg import glue_properties, sqlite_properties


class IcebergInspector(Inspector):
    later, later_needs = "items_history", {"mode": "history"}

    def __init__(self, rig, database, properties, unreachable):
        rig.configure(metastore=None, defaults={"database": database})
        self.catalog, self.database, self._rig = load_catalog("default", **properties), database, rig
        self.reachable = {"catalogs": [{"iceberg": properties}]}
        self.unreachable = {"catalogs": [{"iceberg": properties | unreachable}]}
        self.absent = {"catalogs": []}

    def names(self):
        return sorted(name for _, name in self.catalog.list_tables(self.database))

    def entry(self, name):
        return self._table(name).metadata_location

    def folder(self, name):
        return self._table(name).current_snapshot().summary["lakefeed.version"]

    def create_foreign(self, name):
        self.catalog.create_namespace(self.database)
        location = str(self._rig.folder / "theirs")
        self.catalog.create_table((self.database, name), pa.schema([("mine", pa.int32())]), location)

    def annotate(self, name, column_comment, properties):
        table = self._table(name)
        with table.transaction() as transaction:
            transaction.set_properties(properties)
            with transaction.update_schema() as schema:
                schema.update_column(table.schema().fields[1].name, doc=column_comment)

    def column_comment(self, name):
        return self._table(name).schema().fields[1].doc

    def properties(self, name):
        return self._table(name).properties

    def _table(self, name):
        return self.catalog.load_table((self.database, name))


@contextmanager
def inspecting_iceberg_in_sqlite(request):
    rig = request.getfixturevalue("rig")
    yield IcebergInspector(rig, "shop", sqlite_properties(rig), {"uri": f"sqlite:///{rig.folder}/no/such.db"})


@contextmanager
def inspecting_iceberg_in_metastore(request):
    rig, metastore = map(request.getfixturevalue, ("rig", "iceberg_metastore"))
    database = f"db_{uuid.uuid4().hex[:8]}"
    properties = {"uri": metastore.uri, "hive.hive2-compatible": "true"}
    yield IcebergInspector(rig, database, properties, {"uri": f"thrift://{HOST}:{free_port()}"})


@contextmanager
def inspecting_iceberg_in_glue(request):
    rig, moto = map(request.getfixturevalue, ("rig", "moto"))
    nowhere = {"glue.endpoint": f"http://{HOST}:{free_port()}", "glue.max-retries": 0}
    yield IcebergInspector(rig, f"db_{uuid.uuid4().hex[:8]}", glue_properties(moto), nowhere)
