"""Loading the initial rows: from a server beside its own bulk export, and from CSV beside DuckDB."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.comparison import Comparison, Contender
from benchmarks.contenders import limits, snapshot
from benchmarks.measure import Measurement, measure
from benchmarks.stage import Stage, Topic
from benchmarks.workload import Workload
from tests.servers.base import HOST
from tests.servers.database import PASSWORD, USER, Database
from tests.servers.mysql import MySQL
from tests.servers.postgres import Postgres


class _ExportingMySQL(MySQL):
    """It may read and write files in its folder, and holds the whole table in memory."""

    def prepare(self) -> list[object]:
        return [*super().prepare(), f"--secure-file-priv={self.folder}", "--innodb-buffer-pool-size=1G"]


def postgres(stage: Stage, scale: float) -> Iterator[Comparison]:
    workload = _workload(scale)
    # The server may run as another user, to whom the stage is closed.
    with Postgres(stage.fresh("server")) as server, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if server.user:
            shutil.chown(folder, server.user)
        server.create_database("shop")
        server.execute("shop", workload.ddl("postgres"))
        rows = shutil.copy(stage.history(workload.keys, suffix="csv"), folder)
        server.execute("shop", f"COPY orders FROM '{rows}' CSV HEADER")
        server.execute("shop", "VACUUM ANALYZE orders")
        url, target = server.url("shop", "orders").rpartition("/")[0], f"{folder}/exported"
        yield _scan(stage, workload, server, "PostgreSQL", lambda: measure(limits.export_postgres, url, target))


def mysql(stage: Stage, scale: float) -> Iterator[Comparison]:
    workload = _workload(scale)
    with _ExportingMySQL(stage.fresh("server")) as server:
        server.create_database("shop")
        server.execute("shop", workload.ddl())
        rows = str(shutil.copy(stage.history(workload.keys, suffix="csv"), server.folder))
        names = ", ".join("@coupon" if column.name == "coupon" else column.name for column in workload.columns)
        load = f"""LOAD DATA INFILE %s INTO TABLE orders FIELDS TERMINATED BY ',' IGNORE 1 LINES ({names})
            SET coupon = nullif(@coupon, '')"""
        server.execute("shop", load, [rows])
        server.execute("shop", "ANALYZE TABLE orders")
        login = {"host": HOST, "port": server.port, "user": USER, "password": PASSWORD, "database": "shop"}

        def export() -> Measurement:
            Path(rows).unlink()  # The server replaces no file.
            return measure(limits.export_mysql, login, rows)

        yield _scan(stage, workload, server, "MySQL", export)


def csv(stage: Stage, scale: float) -> Iterator[Comparison]:
    workload = _workload(scale)
    rows, truth = stage.history(workload.keys, suffix="csv"), stage.truth(workload, True)
    topic = Topic("prod.shop.orders", [], workload, "json")
    contenders = {
        "lakefeed": Contender(
            lambda: measure(snapshot.load_export, stage.config(stage.fresh("run"), topic), rows), truth
        ),
        "DuckDB": Contender(lambda: measure(limits.csv_to_parquet, rows, f"{stage.fresh('run')}/rows.parquet"), truth),
    }
    yield Comparison(f"Snapshot of {workload.keys:,} rows from CSV", contenders, {"DuckDB": 1 / 3}, workload.keys)


def _workload(scale: float) -> Workload:
    return Workload(0, round(3e6 * scale))


def _scan(
    stage: Stage, workload: Workload, server: Database, name: str, export: Callable[[], Measurement]
) -> Comparison:
    topic = Topic(server.topic("prod", "shop", "orders"), [], workload, "json")
    truth = stage.truth(workload, True)

    def scan() -> Measurement:
        return measure(
            snapshot.scan, stage.config(stage.fresh("run"), topic, source=server.url("shop", "orders"), ddl=None)
        )

    contenders = {"lakefeed": Contender(scan, truth), "bulk export": Contender(export, truth)}
    title = f"Snapshot of {workload.keys:,} rows from {name}"
    return Comparison(title, contenders, {"bulk export": 1 / 2}, workload.keys)
