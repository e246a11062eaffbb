"""Seeded faults in a table that is being written to, through a real connector and a running consumer."""

import random

import pytest

from tests.real.connectors.pipeline import writing
from tests.real.connectors.shop import on
from tests.real.verify.support import found, metered, unseen, verify

CHANGES = {
    "status": "'odd'",
    "total": "total + 0.01",
    "weight": "weight * 1.000000000000001",
    "placed": "placed + INTERVAL '0.000001' SECOND",
    "note": "CONCAT(note, ' ')",
}


def seed_faults(pipeline, ids):
    """25 of each kind. Customer 0 has the first 25 of `ids`, and the next 25 were never in the lake."""
    cascaded, inserted, deleted, changed = (ids[start : start + 25] for start in range(0, 100, 25))
    columns = dict(zip(changed, list(CHANGES) * 5, strict=True))
    unseen(
        pipeline,
        *(f"INSERT INTO orders (id, customer, status) VALUES ({id}, 1, 'unseen')" for id in inserted),
        *(f"DELETE FROM orders WHERE id = {id}" for id in deleted),
        *(f"UPDATE orders SET {name} = {CHANGES[name]} WHERE id = {id}" for id, name in columns.items()),
    )
    cascade = "DELETE FROM customers WHERE id = 0"
    if pipeline.shop.mysql:  # whose binlog leaves a cascade out by itself
        pipeline.shop.run(cascade)
    else:
        unseen(pipeline, cascade)
    return (
        {("missing", str(id)) for id in inserted}
        | {("extra", str(id)) for id in cascaded + deleted}
        | {("changed", str(id), name) for id, name in columns.items()}
    )


@on("mariadb", "postgres")
@pytest.mark.parametrize(
    ("rows", "clean_runs", "pause"),
    [(20_000, 1, 0.02), pytest.param(1_000_000, 10, 0.2, marks=[pytest.mark.long, pytest.mark.timeout(3600)])],
)
def test_faults_under_writes_are_found_exactly_and_mended(shop, pipeline, rows, clean_runs, pause):
    chosen = random.Random(rows).sample(range(1, rows + 1), 10_100)
    faulty, written = chosen[:100], [*chosen[100:], *range(rows + 26, rows + 500)]
    shop.orders(rows + 25)
    shop.run(
        "CREATE TABLE customers (id INT PRIMARY KEY)",
        f"INSERT INTO customers SELECT n - 1 FROM {shop.numbers(5001)}",
        f"UPDATE orders SET customer = 0 WHERE id IN {tuple(faulty[:25])}",
        f"DELETE FROM orders WHERE id IN {tuple(faulty[25:50])}",
        *["SET foreign_key_checks = 0"] * shop.mysql,  # which spares a copy of the table
        "ALTER TABLE orders ADD FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE",
    )
    pipeline.add("orders")
    pipeline.configure(ingest={"interval": f"{max(1, round(25 * pause))}s"})
    pipeline.capture()
    with metered(pipeline, "orders") as whole:
        pipeline.run("snapshot", "orders", "--rate", 0)
    pipeline.run("merge")
    with metered(pipeline, "orders") as clean:
        report = verify(pipeline)
    print(f"\n{shop.kind}: a clean verify moved {clean.sent:,} bytes, and reading the table {whole.sent:,}")
    assert (report["state"], report["rows"]) == ("equal", rows)
    assert clean.sent < whole.sent / 100

    with pipeline.running("ingest"), writing(shop, written, pause) as made:
        pipeline.wait(lambda: pipeline.raw("orders").state.events, "get its writes ingested")
        faults = seed_faults(pipeline, faulty)
        assert len(faults) == 100
        assert found(verify(pipeline, status=1)) == faults
        report = verify(pipeline, "--repair")
        assert (report["state"], report["repaired"], found(report)) == ("repaired", 100, faults)
        print(f"100 faults found and mended, after {len(made):,} writes")
        for _ in range(clean_runs):
            report = verify(pipeline)
            print(f"after {len(made):,} writes: {report['state']}, with {report['busy']} busy rows")
            assert (report["state"], found(report)) == ("equal", set())

    pipeline.drain()
    pipeline.run("merge")
    sums = "SELECT count(*), sum(id), sum(total), sum(length(note)) FROM {}orders"
    assert tuple(pipeline.query(sums.format("merged.")).to_pylist()[0].values()) == shop.run(sums.format(""))[0]
    mended = "SELECT id, customer, status, total, weight, placed, note FROM {}orders WHERE id IN {} ORDER BY id"
    in_lake = pipeline.query(mended.format("merged.", tuple(faulty))).to_pylist()
    assert [tuple(row.values()) for row in in_lake] == shop.run(mended.format("", tuple(faulty)))
