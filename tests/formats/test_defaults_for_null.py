"""Apicurio's and Glue's converters send a column's default in place of NULL. Such a value is never published."""

import io
import json
from datetime import UTC, datetime
from uuid import UUID

import fastavro
import pytest

from lakefeed.debezium.decoding.defaults_for_null import DEFAULT_OR_NULL
from tests.formats import makers
from tests.formats.registries import Apicurio, Glue
from tests.formats.support import decode, of_table
from tests.support.corpus import Case
from tests.support.events import Stream
from tests.support.forms import flattened

CONFLUENTS_SETTING = {"value.converter.ignore.default.for.nullables": "true"}
_AVRO = {"int32": "int", "int64": "long"}
_TYPES = {int: "int64", str: "string"}


def avro_schema(schema, named):
    """A field whose name ends in `label` has the default "new"."""
    if schema["type"] != "struct":
        type = {"type": _AVRO.get(schema["type"], schema["type"])}
        type |= {"connect.default": "new"} if schema.get("field", "").endswith("label") else {}
    elif (name := "Source" if schema.get("field") == "source" else "Value" if named else "Envelope") in named:
        type = name
    else:
        named.add(name)
        fields = [{"name": own["field"], "type": avro_schema(own, named)} for own in schema["fields"]]
        type = {"type": "record", "name": name, "fields": fields, "connect.name": name}
    return ["null", type] if schema.get("optional") else type


def as_avro(records, prefix_for):
    def value(text):
        message, payload = json.loads(text), io.BytesIO()
        source = [{"field": name, "type": _TYPES[type(own)]} for name, own in message["payload"]["source"].items()]
        more = [{"field": "source", "type": "struct", "fields": source}, {"field": "ts_ms", "type": "int64"}]
        fields = [own | {"optional": True} for own in message["schema"]["fields"]]
        schema = avro_schema({"type": "struct", "fields": fields + more}, set())
        fastavro.schemaless_writer(payload, schema, message["payload"])
        return prefix_for(json.dumps(schema)) + payload.getvalue()

    return [record._replace(value=record.value and value(record.value)) for record in records]


@pytest.fixture
def stream():
    return Stream(columns={"id": "int32", "label": "string"})


@pytest.fixture
def send(rig, stream):
    """Sends records as Glue's converter frames them."""
    with Glue() as server:
        rig.table("items", topics=[stream.topic])
        rig.configure(schema_registry={"glue": {"region": "us-east-1", "endpoint": server.url}})
        yield lambda records: rig.send(
            as_avro(records, lambda own: b"\3\0" + UUID(server.add(own)["SchemaVersionId"]).bytes)
        )


def labels(rig):
    rig.sync()
    return {id: row["label"] for id, row in rig.merged("items").items()}


@pytest.mark.parametrize("mode", ["upsert", pytest.param("history", marks=pytest.mark.platform)])
@pytest.mark.parametrize("sent", [("new", "a", "new"), pytest.param(("a", "new", "a"), marks=pytest.mark.platform)])
def test_a_default_stops_the_table_until_a_snapshot_settles_it(rig, stream, send, tmp_path, mode, sent):
    (ddl := tmp_path / "items.sql").write_text(stream.ddl())
    rig.table("items", mode=mode, ddl=str(ddl))
    send(
        [*stream.snapshot([{"id": id, "label": own} for id, own in enumerate(sent)]), stream.insert(id=3, label="new")]
    )
    error = rig.run("ingest", "--drain", status=1).err
    assert "in label" in error and "never_null" in error and not rig.raw("items").state.dead
    rows = {id: None if own == "new" else own for id, own in enumerate(sent)} | {3: "new"}
    export = tmp_path / "items.jsonl"
    export.write_text("".join(json.dumps({"id": id, "label": own}) + "\n" for id, own in rows.items()))
    stream.now += 3_600_000
    rig.run(
        "snapshot", "items", "--from", export, "--taken-at", datetime.fromtimestamp(stream.now / 1000, UTC).isoformat()
    )
    stream.now += 3_600_000
    rig.send([stream.insert(id=4, label="new")])  # from the JSON converter
    assert labels(rig) == rows | {4: "new"}


def test_a_column_that_is_never_null_goes_on(rig, stream, send):
    send(stream.snapshot([{"id": 1, "label": "new"}]))
    rig.table("items", never_null=["label"])
    assert labels(rig) == {1: "new"}


def test_a_null_shows_that_defaults_are_real_also_after_a_restart(rig, stream, send):
    send(stream.snapshot([{"id": 1, "label": "new"}, {"id": 2, "label": None}]))
    rig.run("ingest", "--drain")
    send([stream.insert(id=3, label="new")])
    assert labels(rig) == {1: "new", 2: None, 3: "new"}


@pytest.mark.parametrize(
    ("api", "id_size", "debezium", "doubted"),
    [
        ("registry/v2", 8, CONFLUENTS_SETTING, [1]),
        ("registry/v3", 4, {"value.converter.replace.null.with.default": "false"}, [1]),
        ("registry/v3", 4, CONFLUENTS_SETTING, []),
        ("ccompat/v7", 4, {}, []),
    ],
)
def test_only_apicurios_own_converter_is_doubted(stream, api, id_size, debezium, doubted):
    with Apicurio() as server:
        records = [stream.insert(id=1, label="a"), stream.insert(id=2, label="new"), stream.delete(id=2)]
        records = as_avro(records, lambda own: server.add("items", own)["globalId"].to_bytes(1 + id_size))
        records.append(stream.insert(id=3, label=None))  # Another converter's null shows nothing.
        assert list(decode(records, {"url": f"{server.url}/apis/{api}"}, debezium)[1]) == doubted


@pytest.mark.parametrize("name", ["apicurio-headers", "glue"])
@pytest.mark.parametrize("keeps_names", ["true", "false"])
@pytest.mark.platform
def test_the_makers_defaults_are_recognised_in_every_type(monkeypatch, name, keeps_names):
    case, expected = Case("mysql-types"), {}
    records = [of_table(case, table)[1] for table in ("numbers", "wide_numbers", "moments", "texts")]
    for at, record in enumerate(records):
        value = json.loads(record.value)
        row = value["payload"]["after"]
        images = [own["fields"] for own in value["schema"]["fields"][:2]]
        names = [
            own["field"] for own in images[0] if own["optional"] and isinstance(row[own["field"]], str | int | float)
        ]
        for field in (own for image in images for own in image if own["field"] in names):
            field["default"] = row[field["field"]]
        row |= dict.fromkeys(names)
        records[at], expected[at] = (
            record._replace(value=json.dumps(value).encode()),
            DEFAULT_OR_NULL + ", ".join(names),
        )
    case.records = records
    monkeypatch.setattr(makers, "capture", lambda *_: case)
    monkeypatch.setitem(makers.FORMS, name, makers.FORMS[name]._replace(settings={"connect.meta.data": keeps_names}))
    converted = makers.convert.__wrapped__(((name, "mysql-types"),))[name, "mysql-types"]
    with makers.registry_for(makers.FORMS[name], converted["schemas"]) as server:
        settings = makers.settings_for(makers.FORMS[name], server)
        assert decode(makers.records_of(converted, case), settings) == ([], expected)


def glue_decoded(records):
    """The causes of the records that are set aside."""
    with Glue() as server:
        framed = records(lambda own: b"\3\0" + UUID(server.add(own)["SchemaVersionId"]).bytes)
        return decode(framed, {"glue": {"region": "us-east-1", "endpoint": server.url}})[1]


def test_a_flattened_row_is_doubted_and_a_deleted_one_is_not(stream):
    def framed(record, prefix_for):
        message, payload = json.loads(flattened(record, ["op"], rewrite=True).value), io.BytesIO()
        added = [{"field": name, "type": "string", "optional": True} for name in ("__op", "__deleted")]
        schema = avro_schema({"type": "struct", "fields": message["schema"]["fields"] + added}, {"Envelope"})
        fastavro.schemaless_writer(payload, schema, message["payload"])
        return record._replace(value=prefix_for(json.dumps(schema)) + payload.getvalue())

    records = [stream.insert(id=1, label="a"), stream.delete(id=2, label="new"), stream.update(id=1, label="new")]
    assert glue_decoded(lambda prefix: [framed(own, prefix) for own in records]) == {2: DEFAULT_OR_NULL + "label"}


@pytest.mark.platform
@pytest.mark.parametrize("name", ["my_label", "my_u005flabel"])
def test_never_null_takes_an_escaped_column_that_was_added_later(rig, stream, send, name):
    rig.table("items", debezium={"field.name.adjustment.mode": "avro_unicode"})
    send(stream.snapshot([{"id": 1, "label": "a"}]))
    rig.run("ingest", "--drain")
    stream.columns["my_u005flabel"] = "string"
    send([stream.insert(id=2, label="b", my_u005flabel="new")])
    assert "in my_u005flabel" in rig.run("ingest", "--drain", status=1).err
    rig.table("items", never_null=[name], backfill={"my_label": "new"})
    assert labels(rig) == {1: "a", 2: "b"}


@pytest.mark.platform
def test_a_hashed_column_is_doubted_and_a_dropped_one_is_not(rig, stream, send):
    send(stream.snapshot([{"id": 1, "label": "new"}]))
    rig.table("items", mask={"hash": [{"column": "label", "algorithm": "sha-256"}]})
    assert "never_null" in rig.run("ingest", "--drain", status=1).err
    rig.table("items", mask={"drop": ["label"]})
    rig.sync()
    assert rig.merged("items") == {1: {"id": 1}}


@pytest.mark.platform
def test_a_replayed_dead_letter_is_doubted_and_kept(rig, stream, send):
    send([stream.insert(id=1, label="a"), stream.insert(id=2, label="new")])
    registry = rig.settings["schema_registry"]
    with Glue() as empty:
        rig.configure(schema_registry={"glue": {"region": "us-east-1", "endpoint": empty.url}})
        rig.run("ingest", "--drain", status=None)
    rig.configure(schema_registry=registry)
    assert "never_null" in rig.run("dlq", "replay", status=1).err
    rig.table("items", never_null=["label"])
    rig.run("dlq", "replay")
    assert labels(rig) == {1: "a", 2: "new"}


@pytest.mark.platform
@pytest.mark.parametrize(("api", "advice"), [("registry/v3", "never_null"), ("ccompat/v7", "Set value.converter.")])
def test_check_gives_confluents_setting_only_for_what_ingest_takes_for_confluents(rig, stream, api, advice):
    with Apicurio() as server:
        rig.table("items", topics=[stream.topic])
        rig.configure(schema_registry={"url": f"{server.url}/apis/{api}", "ids": "content"})
        rig.send(
            as_avro([stream.insert(id=1, label="new")], lambda own: server.add("items", own)["contentId"].to_bytes(5))
        )
        assert advice in rig.run("check", status=None).out
