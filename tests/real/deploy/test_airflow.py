"""A real Airflow runs deploy/airflow/lakefeed_dags.py."""

import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from lakefeed.lake.notes import TableNotes
from tests.merge.support import at, ingest, items, names
from tests.servers import packages, tools
from tests.support.events import Stream
from tests.support.rig import eventually

DAGS = Path(__file__).parents[3] / "deploy/airflow/lakefeed_dags.py"
DOWNSTREAM = """
from airflow.sdk import DAG, Asset, task

for name in ("items", "broken"):
    with DAG(f"report_{name}", schedule=[Asset.ref(name=f"lakefeed.merged.{name}")]):
        task(lambda: None, task_id="report")()
"""
OLDER = [pytest.param(version, marks=pytest.mark.platform) for version in ("3.0.6", "3.1.8")]
SHOW_ASSETS = """
import os, runpy, sys

for os.environ["LAKE"] in sys.argv[2:]:
    print("asset", runpy.run_path(sys.argv[1])["merged"].uri)
"""


@pytest.fixture(params=[*OLDER, tools.AIRFLOW])
def airflow(request):
    return tools.airflow(request.param)


@pytest.mark.platform
def test_an_asset_is_named_by_the_url_of_a_lake_in_any_cloud(airflow, tmp_path):
    config = tmp_path / "lakefeed.yaml"
    config.write_text("lake: ${LAKE}\ntables: {items: }\n")
    lakes = ["s3://bucket/lake", "gs://bucket/lake", "abfss://box@account.dfs.core.windows.net/lake", "file:///lake"]
    env = os.environ | {"AIRFLOW_HOME": str(tmp_path), "LAKEFEED_CONFIG": str(config)}
    output = packages.run(airflow.with_name("python"), "-c", SHOW_ASSETS, DAGS, *lakes, env=env)
    # Older versions take Azure's container for a user's name, and drop it.
    found = [line.replace("box@", "") for line in output.splitlines() if line.startswith("asset ")]
    assert found == [f"asset {lake.replace('box@', '')}/merged/items" for lake in lakes]
    assert not [line for line in output.splitlines() if DAGS.name in line and "Deprecat" in line]


@pytest.mark.platform
def test_a_lagging_consumer_holds_the_dag_back_and_a_failure_is_not_retried(rig, airflow):
    rig.configure(timezone="${ZONE:-Asia/Tokyo}", merge={"at": "1:30"})
    stream, broken = items(rig), items(rig, Stream("broken"), primary_key=["id"], types={"name": "int32"})
    ingest(rig, broken.insert(id=1, name="no number"), at(broken, "2026-03-01T15:00Z").insert(id=2))
    rig.send([stream.insert(id=1, name="slow"), at(stream, "2026-03-01T15:00Z").insert(id=2, name="next day")])

    home = rig.folder / "airflow"
    (home / "dags").mkdir(parents=True)
    shutil.copy(DAGS, home / "dags")
    (home / "dags/reports.py").write_text(DOWNSTREAM)
    env = os.environ | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "200",
        "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
        "OTEL_SDK_DISABLED": "true",
        "DO_NOT_TRACK": "1",
        "LAKEFEED_CONFIG": str(rig.path),
        "LAKEFEED_COMMAND": shlex.join([sys.executable, "-m", "lakefeed"]),
        "LAKEFEED_RETRY_SECONDS": "1",
    }
    packages.run(airflow, "db", "migrate", env=env)

    def select(sql):
        with closing(sqlite3.connect(home / "airflow.db", timeout=60)) as database:
            return database.execute(sql).fetchall()

    if "airflow-3.0." in str(airflow):  # Its `dags test` does not activate the assets, as a DAG processor does.
        packages.run(airflow, "dags", "reserialize", env=env)

    log = rig.folder / "airflow.log"
    with log.open("wb") as output:
        command = [airflow, "dags", "test", "lakefeed_merge", "2026-03-01T16:30:00Z"]
        run = subprocess.Popen(command, env=env, stdout=output, stderr=output, start_new_session=True)
    try:
        retried = "SELECT 1 FROM task_instance WHERE task_id = 'items' AND try_number > 1"
        eventually(lambda: run.poll() is not None or select(retried), "a retry", 300)
        assert run.poll() is None, log.read_text()[-5000:]
        assert "waits for ingest" in TableNotes(rig.store, "items").runs()[-1].message
        assert not select("SELECT 1 FROM asset_event") and not (rig.folder / "lake/merged/items").exists()
        rig.run("ingest", "--drain")
        run.wait(300)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)

    assert names(rig.merged("items")) == {1: "slow"}
    assert dict(select("SELECT task_id, state FROM task_instance")) == {"items": "success", "broken": "failed"}
    assert select("SELECT try_number FROM task_instance WHERE task_id = 'broken'") == [(1,)]
    [(uri, extra)] = select("SELECT uri, event.extra FROM asset_event AS event JOIN asset ON asset.id = asset_id")
    assert uri == (rig.folder / "lake/merged/items").as_uri()
    assert json.loads(extra).items() >= {"day": "2026-03-01", "rows": 1}.items()
    assert select("SELECT target_dag_id FROM asset_dag_run_queue") == [("report_items",)]
    assert select("SELECT timetable_summary FROM dag WHERE dag_id = 'lakefeed_merge'") == [("30 1 * * *",)]

    packages.run(airflow, "dags", "test", "lakefeed_compact", env=env)
    assert rig.raw("items").state.compacted_ms
