"""The captured cases: loading one into a rig, and comparing a table with the database's rows."""

import base64
import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa

from tests.support.registry import Registry
from tests.support.rig import Record, source_columns

FOLDER = Path(__file__).parents[1] / "corpus"
EXACT = sorted(path.parent.name for path in FOLDER.glob("*/case.json") if not path.parent.name.endswith("-lossy"))
LOSSY = sorted(path.name for path in FOLDER.glob("*-lossy"))

_TYPES = {
    "integer": ("int", "decimal128(20, 0)"),
    "float": ("float", "double"),
    "double": ("double",),
    "decimal": ("decimal",),
    "wide decimal": ("decimal", "string"),
    "boolean": ("bool",),
    "text": ("string",),
    "json": ("string",),
    "binary": ("binary",),
    "date": ("date32",),
    "datetime": ("timestamp[us]",),
    "instant": ("timestamp[us, tz=",),
    "time": ("int64",),
}
_FROM_JSON = {
    "json": lambda value: json.dumps(value["$json"]),
    "binary": lambda value: bytes.fromhex(value["$hex"]),
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "instant": datetime.fromisoformat,
    "time": lambda value: value["$micros"],
}
_CANONICAL = {
    "integer": int,
    "float": lambda value: str(np.float32(value)),
    "double": lambda value: str(float(value)),
    "decimal": lambda value: (
        f"{Decimal(value):f}".rstrip("0").rstrip(".") if "." in f"{Decimal(value):f}" else str(value)
    ),
    "json": lambda value: json.dumps(json.loads(value), sort_keys=True),
    "instant": lambda value: value.astimezone(UTC),
}
_CANONICAL["wide decimal"] = _CANONICAL["decimal"]


def _convert(converters, kind, value):
    if value is not None and kind.endswith("[]"):
        return [_convert(converters, kind[:-2], item) for item in value]
    return value if value is None or kind not in converters else converters[kind](value)


class Case:
    def __init__(self, name):
        self.folder = FOLDER / name
        self.spec = json.loads((self.folder / "case.json").read_text())
        self.tables = self.spec["tables"]
        with gzip.open(self.folder / "events.jsonl.gz") as lines:
            self.records = [_record(json.loads(line)) for line in lines]

    def set_up(self, rig, **table_settings):
        """Creates the topics, writes the config and loads the exports. The caller sends `records`."""
        partitions = 1 + max(record.partition for record in self.records)
        given = dict(self.spec.get("config", {}))
        given |= {"ddl": str(self.folder / given["ddl"])} if "ddl" in given else {}
        for topic in {record.topic for record in self.records}.union(*(t["topics"] for t in self.tables.values())):
            rig.create_topic(topic, partitions)
        if schemas := {int(path.stem): path.read_text() for path in self.folder.glob("schemas/*.avsc")}:
            self.registry = Registry(schemas)
            rig.configure(schema_registry={"url": self.registry.url})
        for name, table in self.tables.items():
            rig.table(name, **{"topics": table["topics"]} | given | table_settings)
        for export in sorted(self.folder.glob("snapshot/*.csv")):
            taken = datetime.fromtimestamp(self.spec["snapshot_ts_ms"] / 1000, UTC)
            rig.run("snapshot", export.stem, "--from", export, "--taken-at", taken.isoformat())
        return self

    def slices(self, count):
        size = -(-len(self.records) // count)
        return [self.records[start : start + size] for start in range(0, len(self.records), size)]

    def expected(self, name):
        """The database's rows, as Python values."""
        kinds = self.tables[name]["columns"]
        lines = (self.folder / "expected" / f"{name}.jsonl").read_bytes().splitlines()
        return [{c: _convert(_FROM_JSON, kinds[c], row[c]) for c in kinds} for row in map(json.loads, lines)]

    def comparable(self, name, rows):
        kinds = self.tables[name]["columns"]
        return sorted(({c: _convert(_CANONICAL, kind, row[c]) for c, kind in kinds.items()} for row in rows), key=repr)

    def assert_equals(self, name, table):
        kinds, table = self.tables[name]["columns"], source_columns(table)
        assert sorted(table.column_names) == sorted(kinds)
        for column, kind in kinds.items():
            type = table.schema.field(column).type
            type = type.value_type if kind.endswith("[]") and not pa.types.is_primitive(type) else type
            assert str(type).removeprefix("large_").startswith(_TYPES[kind.removesuffix("[]")]), (column, type)
        got, expected = self.comparable(name, table.to_pylist()), self.comparable(name, self.expected(name))
        assert len(got) == len(expected)
        for got_row, expected_row in zip(got, expected, strict=True):
            assert got_row == expected_row


def _record(line):
    def part(name):
        if (encoded := line.get(f"{name}_base64")) is not None:
            return base64.b64decode(encoded)
        return None if line.get(name) is None else line[name].encode()

    flat = line.get("headers", [])
    headers = tuple(zip(flat[::2], flat[1::2], strict=True))
    return Record(line["topic"], part("key"), part("payload"), line["partition"], line["ts"], headers)
