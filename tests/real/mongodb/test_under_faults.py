"""Three members, Debezium and Kafka, under writes and faults. pymongo's reads of the collections are the judge."""

import os
import random
from contextlib import closing

import bson
import pytest
from bson import Int64
from bson.raw_bson import RawBSONDocument

from tests.real.mongodb.pipeline import JSON, TABLES, Pipeline
from tests.real.mongodb.workload import Workload
from tests.servers.mongodb import MongoDB

SHORT = {
    Pipeline.restart_connectors: 1,
    Pipeline.repeat_changes: 1,
    Pipeline.step_down: 1,
    Pipeline.merge: 1,
}
LONG = {
    Pipeline.restart_connectors: 4,
    Pipeline.repeat_changes: 4,
    Pipeline.lose_offsets: 1,
    Pipeline.kill_connect: 2,
    Pipeline.step_down: 4,
    Pipeline.kill_primary: 2,
    Pipeline.kill_ingest: 3,
    Pipeline.snapshot_incrementally: 2,
    Pipeline.scan: 1,
    Pipeline.merge: 4,
}
ROUND = 7
PLANTED = {  # id: (the document that the lake has, the one that the collection gets unseen)
    "other value": ({"n": 1}, {"n": 2}),
    "other type": ({"n": 1}, {"n": Int64(1)}),
    "other order": ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    "other sign": ({"n": 0.0}, {"n": -0.0}),
    "extra": ({"n": 1}, None),
    "missing": (None, {"n": 1}),
}


@pytest.fixture
def replica_set(tmp_path):
    with MongoDB(tmp_path / "mongodb", members=3) as servers:
        yield servers


def plant_faults(pipeline):
    """Puts a changed copy in the place of `orders`. The connector sends nothing for a rename."""
    copy = pipeline.mongodb.create_collection(pipeline.name, "copy")
    copy.insert_many(RawBSONDocument(document) for document in pipeline.documents("orders"))
    copy.delete_many({"_id": {"$in": list(PLANTED)}})
    copy.insert_many({"_id": id_} | unseen for id_, (_, unseen) in PLANTED.items() if unseen)
    copy.rename("orders", dropTarget=True)


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("counts", "tables"),
    [
        pytest.param(SHORT, ["orders", "looked_up"], id="short"),
        pytest.param(LONG, list(TABLES), id="long", marks=pytest.mark.long),
    ],
)
def test_tables_equal_their_collections(real_rig, replica_set, mongo_connect, counts, tables):
    seed = int(os.environ.get("SEED", 1))
    faults = [fault for fault, count in counts.items() for _ in range(count)]
    random.Random(seed).shuffle(faults)
    with closing(Pipeline(real_rig, replica_set, mongo_connect, f"faults{len(faults)}", tables)) as pipeline:
        workload = Workload(pipeline.database, seed)
        workload.fill()
        pipeline.database.orders.insert_many({"_id": id_} | seen for id_, (seen, _) in PLANTED.items() if seen)

        # Each round ends in a comparison, since a later snapshot would hide what it lost.
        steps = [Pipeline.start, *faults]
        for first in range(0, len(steps), ROUND):
            with workload.running():
                for step in steps[first : first + ROUND]:
                    step(pipeline)
                    workload.wait_for(30)
            pipeline.catch_up()
            assert pipeline.differences("live") == {}
        pipeline.merge()
        assert pipeline.differences("merged") == {}

        plant_faults(pipeline)
        wrong = {table for table, (_, collection, _) in pipeline.tables.items() if collection == "orders"}
        assert set(pipeline.differences("live")) == wrong
        rows = pipeline.rows("live", "orders")
        with workload.running():
            reports = real_rig.run("verify", "--repair", "--json").json
        pipeline.catch_up()
        assert pipeline.differences("live") == {}
        pipeline.merge()
        assert pipeline.differences("merged") == {}

        rows |= pipeline.rows("live", "orders")
        planted = {(id_ if id_ in ("extra", "missing") else "changed", id_) for id_ in PLANTED}
        assert {report["table"] for report in reports} == set(tables)
        for report in reports:
            found = {(row["kind"], bson.decode(rows[row["key"]["_id"]], JSON)["_id"]) for row in report["differences"]}
            assert (report["state"], found) == (("repaired", planted) if report["table"] in wrong else ("equal", set()))
        assert real_rig.run("dlq", "list", "--json").json == []
        documents = sum(len(pipeline.rows("merged", table)) for table in tables)
        print(f"\nseed {seed}: {len(faults)} faults, {workload.steps} writes, {documents} rows, all equal")
