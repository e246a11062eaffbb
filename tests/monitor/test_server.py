import re
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from lakefeed.errors import LakefeedError, UsageError
from lakefeed.lake.raw import RawTable
from lakefeed.monitor.readings import LakeReader
from lakefeed.monitor.status import StatusReader
from lakefeed.monitor.web.server import serve
from tests.monitor.watching import found, watched
from tests.support.rig import Record, eventually


def serving(rig, loop=None, listen="0", **options):
    return closing(serve(listen, rig.config, rig.config.select(None), loop, **options))


def get(server, path):
    return httpx.get(server.url + path, timeout=60)


def samples(server):
    families = text_string_to_metric_families(get(server, "/metrics").text)
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def test_metrics_follow_the_lake_and_all_are_documented(rig):
    stream = watched(rig, settings={"targets": [{"dynamodb": {"table": "copy", "region": "us-east-1"}}]})
    rig.send([Record(stream.topic, b'{"id":9}', b"not json")])
    rig.sync()
    rig.run("compact")
    rig.send([stream.insert(id=4, name="unread")])
    found(rig)
    with serving(rig) as server:
        values = eventually(lambda: (now := samples(server)) and ("lakefeed_kafka_up",) in now and now)
        assert values["lakefeed_kafka_lag_records", "items"] == values["lakefeed_dead_letters", "items"] == 1
        assert values["lakefeed_merged_rows", "items"] == 3
        assert values["lakefeed_findings", "failed", "items"] == values["lakefeed_table_state", "failed", "items"] == 1
        assert values["lakefeed_findings", "items", "lost"] == values["lakefeed_table_state", "items", "ok"] == 0
        assert abs(values["lakefeed_last_merge_timestamp_seconds", "items"] - time.time()) < 300

        exported = set(re.findall(r"# TYPE (lakefeed_\w+)", get(server, "/metrics").text))
        documented = re.findall(
            r"^\| `(lakefeed_\w+)`", (Path(__file__).parents[2] / "docs/monitoring.md").read_text(), re.M
        )
        # The registry is the process's, so it has the replicator's metrics too if an earlier test ran that.
        own = {name for name in exported if not name.startswith("lakefeed_replicate_")}
        assert {name for name in own if not name.endswith("_created")} == set(documented)

        rig.run("dlq", "dismiss")
        eventually(lambda: samples(server)["lakefeed_table_state", "items", "ok"])
        assert get(server, "/status.json").json()["tables"][0]["dead_letters"] == 0


def test_health_is_the_loops_progress(rig):
    rig.table("items", topics=["items"])
    loop = SimpleNamespace(progress_at=time.monotonic(), ready=False)
    with serving(rig, loop) as server:
        assert server.server_address[0] == "127.0.0.1"
        assert [get(server, path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        loop.ready, loop.progress_at = True, time.monotonic() - 600
        assert [get(server, path).status_code for path in ("/healthz", "/readyz")] == [503, 200]
        assert get(server, "/lakefeed.yaml").status_code == 404
        assert httpx.post(server.url).status_code == 501


def test_a_lake_that_hangs_holds_up_no_scrape(rig, monkeypatch):
    rig.table("items", topics=["items"])
    released = threading.Event()
    monkeypatch.setattr(StatusReader, "read", lambda _: released.wait() and None)
    with serving(rig, patience=0.05) as server:
        assert [get(server, path).status_code for path in ("/metrics", "/healthz", "/")] == [200, 200, 503]
        released.set()


def test_a_table_that_has_not_changed_is_not_opened_again(rig, monkeypatch):
    stream, opened, refresh = watched(rig), [], RawTable.refresh
    rig.run("ingest", "--drain")
    reader, table = LakeReader(rig.store), rig.config.table("items")
    assert reader.read(table).raw.events == 3
    monkeypatch.setattr(RawTable, "refresh", lambda raw: opened.append(raw) or refresh(raw))
    assert reader.read(table).raw.events == 3 and not opened
    rig.send([stream.insert(id=4, name="new")])
    rig.run("ingest", "--drain")
    assert reader.read(table).raw.events == 4


@pytest.mark.parametrize("listen", ["localhost", "127.0.0.1:99999", "http://127.0.0.1:80", "127.0.0.1:", "::1:80"])
def test_a_bad_address_is_explained(rig, listen):
    rig.table("items", topics=["items"])
    with pytest.raises(UsageError, match="is not an address"):
        serving(rig, listen=listen)


def test_a_taken_port_is_explained(rig):
    rig.table("items", topics=["items"])
    with serving(rig) as server, pytest.raises(LakefeedError, match=r"Cannot listen on 127\.0\.0\.1:\d+: .* in use"):
        serving(rig, listen=f":{server.server_address[1]}")
