"""In each format, captures end on the database's rows."""

import json

import pytest

from tests.formats.makers import FORMS, SAMPLED, capture, convert
from tests.formats.support import decode, of_table

READ = [name for name in FORMS if name != "protobuf-default"]
CASES = ("mysql-types", "postgres-types", "mysql-shop", "postgres-shop", "mysql-schema-change")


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

    case, original = written(name), capture(SAMPLED, FORMS[name])
    for table in ("moments", "texts"):
        (found, unusable), (expected, _) = (decode(of_table(own, table), case.settings) for own in (case, original))
        assert not unusable and len(found) > 40
        for part in ("json_record", "row_key"):
            assert [json.loads(own[part]) for own in found] == [json.loads(own[part]) for own in expected]
        assert [(own["op"], own["position"], types(own)) for own in found] == [
            (own["op"], own["position"], types(own)) for own in expected
        ]


@pytest.mark.parametrize("name", ["protobuf-optional", "apicurio-headers"])
@pytest.mark.wide
def test_a_sample_ends_on_the_databases_rows(rig, written, name):
    case = written(name)
    case.tables = {table: case.tables[table] for table in ("moments", "wide_numbers", "numbers")}
    assert_merges_right(rig, case, name)


@pytest.mark.parametrize("captured", CASES)
@pytest.mark.parametrize("name", READ)
@pytest.mark.platform
def test_the_makers_records_end_on_the_databases_rows(rig, written, name, captured):
    converted = convert(FORMS[name].maker, CASES)[name, captured]
    assert_merges_right(rig, written(name, captured, converted), name)
