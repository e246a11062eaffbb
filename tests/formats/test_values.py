"""In each format, captures end on the database's rows."""

import json
from functools import cache
from uuid import UUID

import pytest

from tests.formats.makers import FORMS, SAMPLED, converted, records_of
from tests.formats.registries import Confluent
from tests.formats.support import decode, of_table
from tests.support.corpus import Case

READ = [name for name in FORMS if name != "protobuf-default"]
ONE_OF_EACH = ("apicurio-as-confluent", "apicurio-json", "glue-zlib", "json-schema", "protobuf-wrapper-header")
PAIRS = [(name, case) for name in READ for case in ("mysql-types", "postgres-types")]
PAIRS += [(name, case) for name in ONE_OF_EACH for case in ("postgres-shop", "mysql-schema-change")]
PAIRS += [("protobuf-optional", "mysql-shop"), ("apicurio-headers", "mysql-shop")]


@cache
def events_of_json(table):
    return decode(of_table(Case(SAMPLED), table), None)[0]


def assert_merges_right(rig, case, name):
    untyped = name.startswith("protobuf") and case.spec["database"] == "postgres"  # MySQL has its schema-change topic.
    case.set_up(rig, **{"ddl": str(case.folder / "source.sql")} if untyped else {})
    rig.configure(schema_registry=case.settings)
    rig.send(case.records)
    rig.sync()
    for table in case.tables:
        case.assert_equals(table, rig.delta("merged", table))
        assert not rig.raw(table).state.dead


@pytest.mark.parametrize("name", [name for name in READ if not name.startswith("protobuf")])
def test_a_typed_format_gives_the_events_and_types_that_json_gives(written, name):
    def types(event):
        schema = event["shape"].schema
        return schema and (schema.key, [(own.name, own.type, own.wire, own.nullable) for own in schema.columns])

    case = written(name)
    for table in ("moments", "texts"):
        (found, unusable), expected = decode(of_table(case, table), case.settings), events_of_json(table)
        assert not unusable and len(found) > 40
        for part in ("json_record", "row_key"):
            assert [json.loads(own[part]) for own in found] == [json.loads(own[part]) for own in expected]
        assert [(own["op"], own["position"], types(own)) for own in found] == [
            (own["op"], own["position"], types(own)) for own in expected
        ]


@pytest.mark.wide
def test_protobuf_with_its_schema_change_topic_ends_on_the_databases_rows(rig, written):
    case = written("protobuf-optional")
    case.tables = {table: case.tables[table] for table in ("moments", "wide_numbers", "numbers")}
    assert_merges_right(rig, case, "protobuf-optional")


@pytest.mark.parametrize("nulls", ["optional", "wrapper"])
@pytest.mark.platform
def test_protobufs_arrays_end_on_the_databases_rows(rig, nulls):
    from tests.formats import confluent_forms

    case = Case("postgres-types")
    case.tables = {"arrays": case.tables["arrays"]}
    snapshot = [own for own in of_table(case, "arrays") if json.loads(own.key)["payload"]["id"] < 100]
    sent = {(row := json.loads(own.value)["payload"]["after"])["id"]: row for own in snapshot}
    value, expected = json.loads(snapshot[0].value), {"id": 1}
    # One row, with a value of each column that Protobuf can hold: not empty, and without its null items.
    for row in (own for own in case.expected("arrays") if own["id"] in sent):
        for name in (name for name, own in row.items() if name != "id" and any(own or ())):
            for target, items in ((value["payload"]["after"], sent[row["id"]][name]), (expected, row[name])):
                target[name] = [item for item in items if item is not None]
    case.records = [snapshot[0]._replace(value=json.dumps(value).encode())]
    with Confluent() as server:
        records = confluent_forms.convert(case.records, server.url, "protobuf", nulls=nulls)
        case.set_up(rig, ddl=str(case.folder / "source.sql"))
        rig.configure(schema_registry={"url": server.url})
        rig.send(records_of({"records": records}, case))
        rig.sync()
    assert case.comparable("arrays", rig.merged("arrays").values()) == case.comparable("arrays", [expected])


@pytest.mark.parametrize(("name", "captured"), PAIRS)
@pytest.mark.platform
def test_the_makers_records_end_on_the_databases_rows(rig, written, name, captured):
    assert_merges_right(rig, written(name, captured, converted(name, captured, PAIRS)), name)


@pytest.mark.platform
def test_glues_schemas_are_read_from_moto(written):
    import boto3
    from moto import mock_aws

    case = written("glue-zlib")
    records = of_table(case, "moments")
    expected, _ = decode(records, case.settings)
    with mock_aws():
        glue, ids = boto3.client("glue", "us-east-1"), {}
        for at, own in enumerate(case.server.schemas):
            definition = {"SchemaDefinition": own["SchemaDefinition"], "DataFormat": "AVRO", "Compatibility": "NONE"}
            made = glue.create_schema(SchemaName=f"schema{at}", **definition)
            ids[UUID(own["SchemaVersionId"]).bytes] = UUID(made["SchemaVersionId"]).bytes

        def renamed(message):
            return message and message[:2] + ids[message[2:18]] + message[18:]

        settings = {"glue": {"region": "us-east-1"}}
        assert decode([own._replace(key=renamed(own.key), value=renamed(own.value)) for own in records], settings) == (
            expected,
            {},
        )
        assert decode(records[:1], settings) == ([], {0: "schema not in the registry"})
