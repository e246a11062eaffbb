"""The alert rules, and the dashboard's queries."""

import json
import re
import shutil
from pathlib import Path

import yaml

from tests.servers import packages, tools

ROOT = Path(__file__).parents[3]
RULES = ROOT / "deploy/prometheus/alerts.yaml"


def test_every_alert_fires_and_clears():
    cases = RULES.with_name("alerts_test.yaml")
    packages.run(tools.promtool(), "test", "rules", cases)
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(
        re.findall(r'alertname="(\w+)', cases.read_text())
    )


def test_the_dashboards_queries_parse(tmp_path):
    panels = json.loads((ROOT / "deploy/grafana/lakefeed.json").read_text())["panels"]
    rules = [{"record": f"panel_{p['id']}", "expr": target["expr"]} for p in panels for target in p["targets"]]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(panels)} rules found" in packages.run(tools.promtool(), "check", "rules", tmp_path / "rules.yaml")


def test_the_sample_stacks_prometheus_loads_the_rules(tmp_path):
    shutil.copy(RULES, tmp_path)
    config = shutil.copy(ROOT / "docker/stack/prometheus.yaml", tmp_path)
    assert "1 rule files found" in packages.run(tools.promtool(), "check", "config", config)
