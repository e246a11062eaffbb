"""`demo`."""

import logging
import shlex
import shutil
import tempfile
import threading
from contextlib import closing
from operator import itemgetter
from pathlib import Path
from typing import Annotated

import pyarrow as pa
import typer
import yaml
from deltalake import DeltaTable

from lakefeed.cli.query_output import show
from lakefeed.config import Config, load_config
from lakefeed.demo.broker import EmbeddedBroker
from lakefeed.demo.shop import TOPICS, Shop
from lakefeed.errors import LakefeedError, UsageError
from lakefeed.ingest.consumer import Ingest
from lakefeed.lake.log_copy import needs_copy
from lakefeed.lake.store import Store
from lakefeed.maintain.upkeep import compact_table
from lakefeed.merge.job import Merger
from lakefeed.query.session import run_query
from lakefeed.table.completeness.readiness import Readiness
from lakefeed.table.current_table import open_duckdb

_MARK = "# Written by `lakefeed demo`, which replaces this file and the lake beside it each time it runs.\n"
_QUERY = "SELECT status, count(*) AS orders, sum(total) AS total FROM orders GROUP BY status ORDER BY orders DESC"


def demo(
    folder: Annotated[Path, typer.Option("--dir", help="Where its config and lake go.")] = Path("lakefeed-demo"),
) -> None:
    """Run the whole pipeline on a made-up shop, with a broker inside this process."""
    logging.getLogger("lakefeed").setLevel(logging.WARNING)
    path = _emptied(folder)
    settings = {"lake": "./lake", "tables": {table: {"topics": [topic]} for table, topic in TOPICS.items()}}
    with closing(EmbeddedBroker()) as broker:
        for topic in TOPICS.values():
            broker.create_topic(topic, 3)
        path.write_text(_MARK + yaml.safe_dump(settings | {"kafka": {"bootstrap.servers": broker.address}}))
        config, shop = load_config(path), Shop(broker.producer())
        print(f"The shop's snapshot has {shop.open(500, 2000):,} rows, and {shop.trade(3000):,} changes follow.")
        _ingest(config)
        _merge(config)
        shop.add_column("orders", "channel", "web")
        print(f"\nThe shop adds the column orders.channel and makes {shop.trade(3000):,} more changes.")
        _ingest(config)
        files = sum(compact_table(config, Store(config.lake), table).files for table in config.select(None))
        print(f"  compact  raw is in {files} files")
        _merge(config)
    path.write_text(_MARK + yaml.safe_dump(settings))  # the broker is gone

    print(f"\n{_QUERY}\n")
    store = Store(config.lake)
    with open_duckdb(config, store) as connection:
        show(run_query(config, store, connection, _QUERY))
    print()
    _compare(store, shop)
    print(
        f"\nLook further:\n  cd {shlex.quote(str(folder))}\n  lakefeed status\n"
        "  lakefeed query 'SELECT * FROM orders LIMIT 5'\n"
        "  lakefeed query 'SELECT op, row_key, json_record FROM raw.orders LIMIT 5'\n"
        "Then start on your own topics with `lakefeed init`."
    )


def _emptied(folder: Path) -> Path:
    path = folder / "lakefeed.yaml"
    if path.is_file() and path.read_bytes().startswith(_MARK.encode()):
        shutil.rmtree(folder / "lake", ignore_errors=True)
    elif folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(f"{folder} holds something other than a demo.", "Name an empty folder with --dir.")
    folder.mkdir(parents=True, exist_ok=True)
    return path


def _ingest(config: Config) -> None:
    consumer = Ingest(config, config.select(None), threading.Event())
    consumer.drain()
    for slot in consumer.slots:
        if slot.error:
            raise slot.error
        print(f"  ingest   raw/{slot.table.name}: {slot.events:,} events")


def _merge(config: Config) -> None:
    store = Store(config.lake)
    with closing(Readiness(config, store)) as readiness:
        for table in config.select(None):
            outcome = Merger(config, store, readiness).merge(table, None)
            if outcome.error:
                raise outcome.error
            run = outcome.runs[-1]
            changes = f"{run.inserted:,} inserted, {run.updated:,} updated, {run.deleted:,} deleted"
            print(f"  merge    merged/{table.name}: {run.rows:,} rows ({changes})")


def _compare(store: Store, shop: Shop) -> None:
    for name, rows in shop.rows.items():
        with tempfile.TemporaryDirectory() as plain:
            folder = store.url(f"merged/{name}")
            if needs_copy(store):  # delta-rs cannot open this path.
                folder = shutil.copytree(folder, f"{plain}/table")
            table = pa.table(DeltaTable(folder).scan())
        published = table.drop_columns([column for column in table.column_names if column.startswith("_")])
        if sorted(published.to_pylist(), key=itemgetter("id")) != [rows[id] for id in sorted(rows)]:
            raise LakefeedError(f"merged/{name} differs from the shop's rows.", "This is a fault in lakefeed.")
        print(f"merged/{name}, read as a Delta table, equals the shop's {len(rows):,} rows.")
