"""The tutorial's commands, as they are written, against a real connector."""

import re
import shlex
import signal
import time
from contextlib import closing
from pathlib import Path

from lakefeed import clock
from tests.real.connectors.pipeline import Pipeline
from tests.real.connectors.shop import Shop
from tests.servers.database import PASSWORD, USER
from tests.support.rig import source_columns

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
DAY_MS = 86_400_000


def commands(replacements):
    script = "".join(re.findall(r"```sh\n(.*?)```", TUTORIAL, re.S)).replace("\\\n", "")
    for written, real in replacements.items():
        script = script.replace(written, real)
    return [shlex.split(line.partition("&&")[0])[1:] for line in script.splitlines() if line.startswith("lakefeed ")]


def test_the_tutorial_ends_on_a_verified_nightly_table(servers, connect, tmp_path, monkeypatch):
    shop = Shop(servers("postgres"))
    shop.orders(50)
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    with closing(Pipeline(shop, tmp_path, connect)) as pipeline:
        pipeline.capture(**{"snapshot.mode": "initial"})
        pipeline.flush()
        pipeline.path.unlink()
        init, *steps, run, status, nightly = commands(
            {
                "kafka:9092": connect.kafka.address,
                "http://connect:8083": connect.url,
                "reader:": f"{USER}:",
                "db:5432/shop": f"127.0.0.1:{shop.server.port}/{shop.name}",
                "127.0.0.1:8080": "127.0.0.1:0",
            }
        )
        pipeline.run(*init, "--topics", pipeline.prefix)  # Other tests have topics on this broker.
        assert PASSWORD not in pipeline.path.read_text()
        printed = {step[0]: pipeline.run(*step).out for step in steps}
        assert printed["query"].split()[-1] == "50"
        assert "orders: equal" in printed["verify"]

        service = pipeline.start(*run)
        pipeline.wait(lambda: "127.0.0.1" in service.log.read_text(), "serve the status page")
        service.send_signal(signal.SIGTERM)
        assert service.wait(120) == 0
        assert "orders" in pipeline.run(*status).out

        # The database's clock cannot be moved, so its silence after midnight is waived as the nightly page says.
        pipeline.path.write_text(
            pipeline.path.read_text().replace("defaults:", "defaults:\n  assume_complete_after: 1s")
        )
        monkeypatch.setattr(clock, "now_ms", lambda: time.time_ns() // 1_000_000 + DAY_MS)
        pipeline.run(*nightly)
        merged = source_columns(pipeline.delta("merged", "orders")).to_pylist()
        assert sorted(tuple(row.values()) for row in merged) == shop.run("SELECT * FROM orders ORDER BY id")
