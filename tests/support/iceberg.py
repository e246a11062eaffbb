"""An Iceberg catalog in a SQLite file, and its tables as any PyIceberg user reads them."""

import base64

from pyiceberg.catalog import load_catalog

from tests.support.rig import by_key


def sqlite_properties(rig):
    return {"uri": f"sqlite:///{rig.folder / 'iceberg.db'}"}


def with_sqlite_catalog(rig, **more):
    """Configures the rig, and returns the catalog."""
    rig.configure(
        catalogs=[{"iceberg": sqlite_properties(rig) | more}],
        defaults=rig.settings.get("defaults", {}) | {"database": "shop"},
    )
    return load_catalog("default", **sqlite_properties(rig))


def rows(table, **scan):
    return by_key(table.scan(**scan).to_arrow())


def metadata_files(rig):
    return sorted(path for path in (rig.folder / "lake").glob("*/*/_iceberg/**/*") if path.is_file())


def glue_properties(moto):
    keys = {"glue.access-key-id": "dummy", "glue.secret-access-key": "dummy-secret"}
    return {"type": "glue", "glue.endpoint": moto.url, "glue.region": moto.env["AWS_REGION"], **keys}


def _logical(type, name, **parameters):
    return {"type": type, "name": name, "parameters": parameters}


def _decimal(unscaled):
    return base64.b64encode(unscaled.to_bytes(16, signed=True)).decode()


_YEAR_1, _YEAR_9999 = -62135596800_000000, 253402300799_999999  # in microseconds
EVERY_TYPE = {
    "id": "int32",
    "small": "int16",
    "big": "int64",
    "flag": "boolean",
    "ratio": "double",
    "single": "float",
    "price": _logical(
        "bytes", "org.apache.kafka.connect.data.Decimal", scale="4", **{"connect.decimal.precision": "30"}
    ),
    "day": _logical("int32", "io.debezium.time.Date"),
    "local": _logical("int64", "io.debezium.time.MicroTimestamp"),
    "instant": _logical("string", "io.debezium.time.ZonedTimestamp"),
    "blob": "bytes",
    "tags": {"type": "array", "items": {"type": "string", "optional": True}},
    "Odd näme": "string",
    "a.b": "int32",
}
EXTREME_ROWS = [
    dict(zip(EVERY_TYPE, values, strict=False))
    for values in [
        (1, -32768, -(2**63), True, "NaN", 1.5, _decimal(1 - 10**30), -719162, _YEAR_1, "0001-01-01T00:00:00Z", "AP8="),
        (2, 7, 2**63 - 1, False, 2.5, -1, _decimal(10**29 + 1), 2932896, _YEAR_9999, "9999-12-31T23:59:59.999999Z", ""),
        (3, 0, 0, None, -1.0, 0, _decimal(128), 0, 1_700_000_000_123_456, "2026-03-01T12:00:00.000001Z"),
        (4,),
    ]
]
EXTREME_ROWS[0] |= {"tags": ["a", None], "Odd näme": "\U0010ffff" * 70, "a.b": 1}
EXTREME_ROWS[1] |= {"tags": [], "Odd näme": "z" * 63 + "\ud7ffx", "a.b": 2}
