"""With a converter that sends DEFAULT for NULL, a scan of the database settles the stop."""

from uuid import UUID

import pytest

from lakefeed.lake.keys_in_doubt import CLOCK_SKEW_MS
from tests.formats.registries import Glue
from tests.formats.test_defaults_for_null import as_avro
from tests.real.connectors.shop import on


@pytest.mark.platform
@on("postgres")
def test_the_stop_ends_as_its_advice_says(site):
    rig, shop = site.rig, site.shop
    site.create("items", columns=", label TEXT DEFAULT 'new'")
    stream = site.add("items")
    stream.columns = {"id": "int32", "name": "string", "label": "string"}
    shop.run("INSERT INTO items VALUES (1, 'a', NULL), (2, 'b', 'new')")
    shop.run("INSERT INTO items VALUES (3, 'c', NULL), (4, 'd', 'x')", "UPDATE items SET label = NULL WHERE id = 4")
    records = [stream.insert(id=3, name="c", label="new"), stream.insert(id=4, name="d", label="x")]
    records.append(stream.update(id=4, name="d", label="new"))
    records = [own._replace(timestamp=own.timestamp - 2 * CLOCK_SKEW_MS) for own in records]
    with Glue() as server:
        rig.configure(schema_registry={"glue": {"region": "us-east-1", "endpoint": server.url}})
        rig.send(as_avro(records, lambda own: b"\3\0" + UUID(server.add(own)["SchemaVersionId"]).bytes))
        assert "drop its DEFAULT" in rig.run("ingest", "--drain", status=1).err
        shop.run("ALTER TABLE items ALTER label DROP DEFAULT")
        rig.run("snapshot", "items")
        shop.run("INSERT INTO items VALUES (5, 'e', 'new')")
        rig.send([stream.insert(id=5, name="e", label="new")])
        rig.sync()
    assert {id: row["label"] for id, row in rig.merged("items").items()} == dict(
        shop.run("SELECT id, label FROM items")
    )
