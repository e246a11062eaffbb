"""A target never gets a null that may be an unchanged TOAST value."""

from tests.support.toast import LARGE, SMALL, Toasted


def test_a_real_null_is_written_and_one_in_doubt_stops_the_target(rig, moto, scan, name):
    items = Toasted()
    target = {"dynamodb": {"table": name, "endpoint_url": moto.url}}
    rig.table("items", topics=[items.topic], snapshot="none", targets=[target])

    def replicate(*records, status=0):
        rig.send(records)
        rig.run("ingest", "--drain")
        return rig.run("replicate", "--drain", "--json", status=status).json[0]

    def lengths():
        return {item["id"]: len(item.get("v") or ()) for item in scan(name)}

    replicate(items.insert(id=1, v=LARGE), items.insert(id=2, v=SMALL))
    replicate(items.update(id=2, n=1))
    assert lengths() == {1: len(LARGE), 2: 0}
    assert "null in column 'v'" in replicate(items.update(id=1, n=1), status=1)["error"]
    assert lengths() == {1: len(LARGE), 2: 0}
    replicate(items.update(id=1, v=SMALL))
    assert lengths() == {1: len(SMALL), 2: 0}
