"""Only the registry's own word that a schema is missing makes a record a dead letter."""

import pytest

from lakefeed.config.registry import Registry as Settings
from lakefeed.errors import TableStopped, Unavailable
from lakefeed.kafka.registry import SchemaRegistry
from lakefeed.kafka.registry.base import RegisteredSchema, SchemaId
from tests.support.registry import Registry

FIRST, FOUND = SchemaId("short", 1), [RegisteredSchema("AVRO", '"int"')]


@pytest.fixture
def server():
    with Registry({1: '"int"'}) as server:
        yield server
        server.shutdown()


def test_a_schema_is_fetched_once_and_a_missing_one_is_none(server):
    server.authorization = "Basic bWU6aHVudDplcjI="
    registry = SchemaRegistry(Settings(url=server.url + "/", username="me", password="hunt:er2"))
    assert [registry.schema(SchemaId("short", id)) for id in (1, 1, 2)] == [FOUND, FOUND, []]
    assert server.requests == 2


@pytest.mark.parametrize(("status", "reason"), [(404, "HTTP 404"), (503, "HTTP 503"), (200, "did not give schema 1")])
def test_any_other_answer_is_an_outage_and_is_not_remembered(server, status, reason):
    registry, server.outage = SchemaRegistry(Settings(url=server.url)), status
    with pytest.raises(Unavailable, match=reason):
        registry.schema(FIRST)
    assert server.requests == 1
    server.outage = None
    assert registry.schema(FIRST) == FOUND


def test_wrong_settings_are_explained(server, tmp_path):
    with pytest.raises(TableStopped, match=r"schema_registry\.url"):
        SchemaRegistry(None).schema(FIRST)
    with pytest.raises(Unavailable, match="FileNotFoundError"):
        SchemaRegistry(Settings(url=server.url, ca_file=tmp_path / "absent.pem")).schema(FIRST)
