"""A topic whose keys and values change their formats from record to record."""

import random

import pytest

from tests.formats.support import of_table


@pytest.mark.parametrize("other", ["protobuf-wrapper-header", "json-schema-numeric-header", "apicurio-json"])
@pytest.mark.platform
def test_it_ends_on_the_databases_rows(rig, written, other):
    case, glue, chance = written(other), written("glue-zlib"), random.Random(1)
    case.tables = {table: case.tables[table] for table in ("moments", "wide_numbers", "numbers", "texts")}

    def mixed(*forms):
        key, value = chance.choice(forms), chance.choice(forms)
        headers = [own for own in key.headers if "key" in own[0]] + [
            own for own in value.headers if "key" not in own[0]
        ]
        return value._replace(key=key.key, headers=tuple(headers))

    records = [own for own in case.records if own.topic == "prod"]
    for table in case.tables:
        records += map(mixed, of_table(case, table), of_table(glue, table))
    case.set_up(rig)
    rig.configure(schema_registry=case.settings | glue.settings)
    rig.send(records)
    rig.sync()
    for table in case.tables:
        case.assert_equals(table, rig.delta("merged", table))
        assert not rig.raw(table).state.dead
