"""A target that format 1 filled is sent only what changes."""

import json

import pytest

from tests.servers.s3 import Moto


@pytest.fixture
def dynamodb(tmp_path_factory, monkeypatch):
    with Moto(tmp_path_factory.mktemp("moto")) as server:
        monkeypatch.setenv("DYNAMODB", server.url)
        yield server.client("dynamodb")


def restore(dynamodb, folder):
    """Makes the target's table as it was. The ledger knows a table by when it was made, so it is told the new time."""
    keys = {
        "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
        "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "N"}],
    }
    table = dynamodb.create_table(TableName="items", BillingMode="PAY_PER_REQUEST", **keys)["TableDescription"]
    for item in json.loads((folder / "target.json").read_text()):
        dynamodb.put_item(TableName="items", Item=item)
    progress = folder / "lake/state/items/targets/dynamodb.items/progress.json"
    identity = str(table.get("TableId") or table["CreationDateTime"].timestamp())
    progress.write_text(json.dumps(json.loads(progress.read_text()) | {"identity": identity}))


def test_nothing_is_sent_again_and_nothing_is_missed(rig, old_lake, dynamodb):
    def sent():
        rig.run("replicate", "--drain")
        [target] = lake.status()["targets"]
        items = dynamodb.scan(TableName="items")["Items"]
        assert {int(item["id"]["N"]): item["name"]["S"] for item in items} == {
            id: row["name"] for id, row in lake.shop.rows().items()
        }
        return target["written"] - before["written"], target["deleted"] - before["deleted"]

    lake = old_lake("target")
    restore(dynamodb, rig.folder)
    [before] = lake.status()["targets"]
    assert (before["state"], before["behind"]) == ("following", False)
    assert sent() == (0, 0)
    lake.shop.repeat(lake.old_records[-12:])
    lake.shop.put(14, name="changed in format 2")
    lake.shop.delete(1)
    lake.ingest()
    rig.run("merge")
    assert sent() == (1, 1)
