"""What many keys cost to erase beside one from each file that they touch. docs/performance.md has the method."""

import argparse
import os
import random
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from benchmarks import report
from benchmarks.comparison import Comparison, Contender
from benchmarks.contenders.erase import erase
from benchmarks.live import truth
from benchmarks.live.lakes import TOPIC, Lakes
from benchmarks.measure import measure
from benchmarks.messages import PARTITIONS
from benchmarks.workload import Workload
from lakefeed.demo.broker import EmbeddedBroker
from tests.servers.base import OFFLINE

_MOST_TIMES_AS_LONG = 2


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.erase", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--keys", type=int, default=1000, help="to erase")
    parser.add_argument("--uuid", action="store_true", help="random UUIDs as text keys")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the lake, which a later run uses again")
    options = parser.parse_args()
    os.environ.update(OFFLINE)
    workload = Workload(options.rows // 10, options.rows, inserts="new", uuid_keys=options.uuid)
    with tempfile.TemporaryDirectory(prefix="lakefeed-bench-") as temporary, closing(EmbeddedBroker()) as broker:
        broker.create_topic(TOPIC, PARTITIONS)
        lakes = Lakes((options.keep or Path(temporary)).resolve(), broker.address)
        folder = lakes.with_live_and_history(workload)
        many = _spelled(workload, random.Random(0).sample(range(1, options.rows + 1), options.keys))
        touched = _keys_by_file(folder / "lake", many)
        few = {key: many[key] for key in _one_from_each(touched)}

        def erasing(keys: dict[str, int]) -> Contender:
            key_file = Path(temporary) / f"{len(keys)}.txt"
            key_file.write_text("".join(f"{key}\n" for key in keys))
            return Contender(
                lambda: measure(erase, lakes.copy(folder, workload, mode="history", live=True), str(key_file)),
                [len(keys), *truth.after_erasing(workload, list(keys.values()))],
            )

        beside = f"{len(few)} keys from the same files"
        title = f"Erase {len(many):,} keys from {len(touched)} files of a table of {options.rows:,} rows"
        contenders = {"lakefeed": erasing(many), beside: erasing(few)}
        result = report.compare(Comparison(title, contenders, {beside: 1 / _MOST_TIMES_AS_LONG}), options.repeat)
    print(f"{report.HEADER}\n{result.rows()}\n")
    for quantity in ("wall", "cpu"):
        ratio = result.median("lakefeed", quantity) / result.median(beside, quantity)
        print(f"By {quantity} time, {len(many):,} keys take {ratio:.2f} times as long as {len(few)}.")


def _spelled(workload: Workload, ids: list[int]) -> dict[str, int]:
    """The generator's ids, by their key as text."""
    query = f"SELECT ({workload.columns[0].value})::VARCHAR, id FROM unnest(?) AS chosen(id)"
    with duckdb.connect() as connection:
        return dict(connection.execute(query, [ids]).fetchall())


def _keys_by_file(lake: Path, keys: dict[str, int]) -> list[set[str]]:
    """For each file that holds any of the keys, those that it holds."""
    held = []
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE chosen AS FROM unnest(?) AS chosen(key)", [list(keys)])
        for file in sorted(lake.rglob("*.parquet")):
            if names := {"id", "row_key"}.intersection(pq.read_schema(file).names):
                key = "id::VARCHAR" if "id" in names else "row_key ->> 'id'"
                query = f"SELECT key FROM chosen WHERE key IN (SELECT {key} FROM read_parquet(?))"
                held.append({found for (found,) in connection.execute(query, [str(file)]).fetchall()})
    return list(filter(None, held))


def _one_from_each(files: list[set[str]]) -> list[str]:
    """One key may stand for several files. Taking the most widespread first gives few, which is the harder baseline."""
    chosen = []
    while files:
        [(key, _)] = Counter(key for held in files for key in sorted(held)).most_common(1)
        chosen.append(key)
        files = [held for held in files if key not in held]
    return chosen


main()
