"""Short records in the form of the examples in Debezium's page on its Oracle connector, with no class of Debezium."""

import json

from tests.support.rig import Record

TOPIC = "erp.SHOP.ITEMS"
START_MS = 1_750_000_000_000
UNAVAILABLE = "__debezium_unavailable_value"
_JDBC_TYPES = {"NUMBER": 2, "VARCHAR2": 12, "CLOB": 2005, "BLOB": 2004, "DATE": 93}


def field(name, type, /, optional=True, **more):
    return {"field": name, "type": type, "optional": optional, **more}


FIELDS = [field("ID", "int32", False), field("NAME", "string"), field("QTY", "int32")]


def row(id, name=None, qty=None):
    return {"ID": id, "NAME": name, "QTY": qty}


class Connector:
    """Each record is sent a second after the one before it. A change is made at as many seconds as its SCN says."""

    def __init__(self, fields=FIELDS, version="2.7.3.Final", *, schemas=True, partitions=1, first_scn=0):
        self.fields, self._version, self._schemas = fields, version, schemas
        self._partitions, self._first_scn, self._sent_ms = partitions, first_scn, START_MS + 3_600_000

    def _source(self, scn, commit, **more):
        self._sent_ms += 1000
        source = {"version": self._version, "connector": "oracle", "name": "erp", "ts_ms": START_MS + 1000 * scn}
        source |= {"snapshot": "false", "db": "ORCLPDB1", "schema": "SHOP", "table": "ITEMS"}
        source |= {"txId": commit and f"{commit:016x}", "scn": str(self._first_scn + scn)}
        return source | {"commit_scn": commit and str(self._first_scn + commit)} | more

    def _framed(self, fields, payload):
        schema = {"type": "struct", "fields": fields, "optional": False}
        return json.dumps({"schema": schema, "payload": payload} if self._schemas else payload).encode()

    def change(self, op, before, after, scn, commit=None, headers=(), **source):
        source = self._source(scn, commit, **({"snapshot": "true"} if op == "r" else {}) | source)
        images = [field(name, "struct", fields=self.fields) for name in ("before", "after")]
        envelope = {"before": before, "after": after, "source": source, "op": op, "ts_ms": self._sent_ms}
        id = (after or before or {}).get("ID")
        key = None if op == "t" else self._framed(self.fields[:1], {"ID": id})
        partition = id % self._partitions if isinstance(id, int) else 0
        return Record(TOPIC, key, self._framed(images, envelope), partition, headers=headers)

    def statement(self, ddl, scn, type=None, columns=(), **source):
        """Each of `columns` is a name and a type, and perhaps its length and scale."""
        listed = [
            {"name": name, "jdbcType": _JDBC_TYPES[own], "typeName": own, "typeExpression": own, "position": at}
            | dict(zip(("length", "scale"), (*size, None, None), strict=False))
            | {"optional": at > 1, "autoIncremented": False, "generated": False}
            for at, (name, own, *size) in enumerate(columns, 1)
        ]
        table = {"primaryKeyColumnNames": ["ID"], "columns": listed}
        changes = [{"type": type, "id": '"ORCLPDB1"."SHOP"."ITEMS"', "table": table}] if type else []
        value = {"source": self._source(scn, None, **source), "databaseName": "ORCLPDB1", "schemaName": "SHOP"}
        value |= {"ddl": ddl, "tableChanges": changes}
        return Record("erp", b'{"databaseName":"ORCLPDB1"}', json.dumps(value).encode())
