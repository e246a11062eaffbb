"""The chart renders valid objects, whose commands, config and probes work with the real program."""

import base64
import json
import re
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path

import httpx
import pytest
import yaml

from tests.merge.support import at, items, names
from tests.servers import packages, tools
from tests.servers.base import HOST, free_port, listening
from tests.support.rig import eventually

DEPLOY = Path(__file__).parents[3] / "deploy"
CHART = DEPLOY / "helm/lakefeed"
CONFIG = "lake: s3://bucket/lake\ntimezone: Asia/Tokyo\nmerge: {at: 1:09}\ntables:\n  items: {topics: [t]}\n"
EVERYTHING = {
    "config": CONFIG.replace("s3://bucket", ""),
    "lakeClaim": "lake",
    "files": {"schema.sql": "CREATE TABLE items (id INT);"},
    "image": {"pullSecrets": ["registry"]},
    "env": {"AWS_REGION": "us-east-1"},
    "secrets": {"PASSWORD": "a: 'b'"},
    "existingSecrets": ["aws"],
    "mountedSecrets": ["kafka.tls", "google"],
    "podLabels": {"azure.workload.identity/use": True, "app.kubernetes.io/name": "other"},
    "volumes": [{"name": "keys", "secret": {"secretName": "keys"}}],
    "volumeMounts": [{"name": "keys", "mountPath": "/keys"}],
    "serviceAccount": {"annotations": {"role": "lake"}},
    "replicate": {"enabled": True},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "podAnnotations": {"team": "data"},
    "nodeSelector": {"pool": "data"},
    "tolerations": [{"operator": "Exists"}],
}


def helm(folder, values, *command):
    (folder / "values.json").write_text(json.dumps(values))
    env = {"HOME": str(folder)}  # so that it finds no cluster
    return packages.run(tools.helm(), *command, CHART, "--values", folder / "values.json", env=env)


def render(folder, values, release="shop"):
    objects = filter(None, yaml.safe_load_all(helm(folder, values, "template", release)))
    return {(item["kind"], item["metadata"]["name"].removeprefix("shop-lakefeed-")): item for item in objects}


def pod(item):
    return (item["spec"]["jobTemplate"] if item["kind"] == "CronJob" else item)["spec"]["template"]


@pytest.mark.parametrize("values", [{"config": CONFIG}, EVERYTHING], ids=["least", "everything"])
def test_the_chart_passes_lint_and_the_kubernetes_schemas(tmp_path, values):
    helm(tmp_path, values, "lint", "--strict")
    objects = [item for item in render(tmp_path, values, "x" * 53).values() if item["kind"] != "ServiceMonitor"]
    (tmp_path / "objects.yaml").write_text(yaml.safe_dump_all(objects))
    report = packages.run(tools.kubernetes_validate(), "--strict", tmp_path / "objects.yaml")
    assert report.count(" passed for ") == len(objects), report
    assert max(len(item["metadata"]["name"]) for item in objects) <= 52


def test_the_objects_fit_together(tmp_path):
    objects = render(tmp_path, EVERYTHING)
    for name in ("ingest", "monitor", "replicate"):
        service, template = objects["Service", name], pod(objects["Deployment", name])
        assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
        scraped = objects["ServiceMonitor", "shop-lakefeed"]["spec"]["selector"]["matchLabels"]
        assert scraped.items() <= service["metadata"]["labels"].items()
        assert template["spec"]["containers"][0]["image"] == f"lakefeed:{version('lakefeed')}"
        assert template["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    nightly = objects["CronJob", "merge"]["spec"]
    assert (nightly["schedule"], nightly["timeZone"]) == ("9 1 * * *", "Asia/Tokyo")
    changed = render(tmp_path, EVERYTHING | {"secrets": {"PASSWORD": "new"}})
    assert pod(changed["Deployment", "ingest"]) != pod(objects["Deployment", "ingest"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "--set-file config"),
        ({"config": "lake: ./lake"}, "would go with the pod"),
        ({"config": "lake: file:///lake"}, "would go with the pod"),
        ({"config": CONFIG + "defaults: {heal: true}", "monitor": {"enabled": False}}, "the monitor that heals"),
        ({"config": "lake: lake", "lakeClaim": "lake"}, "absolute path"),
        ({"config": CONFIG.replace("Asia/Tokyo", "${ZONE}")}, "merge.timeZone"),
        ({"config": CONFIG, "ingest": {"replica": 2}}, "replica"),
    ],
)
def test_wrong_values_are_refused(tmp_path, values, message):
    with pytest.raises(RuntimeError, match=message):
        render(tmp_path, values)


@pytest.mark.parametrize("lake", ["gs://bucket/lake", "abfss://box@account.dfs.core.windows.net/lake"])
def test_a_lake_in_any_cloud_needs_no_claim_and_tables_that_do_not_heal_need_no_monitor(tmp_path, lake):
    config = f"lake: {lake}\ndefaults: {{heal: true}}\ntables: {{items: {{heal: false}}}}"
    objects = render(tmp_path, {"config": config, "monitor": {"enabled": False}})
    assert [name for kind, name in objects if kind == "Deployment"] == ["ingest"]


def test_the_rendered_commands_run_and_export_every_metric_of_the_rules_and_the_dashboard(rig, monkeypatch):
    stream = items(rig, ddl="schema.sql")
    rig.configure(lake=str(rig.folder / "claim"), kafka={"bootstrap.servers": "${BROKER}"}, ingest={"interval": "1s"})
    values = {"config": rig.path.read_text(), "files": {"schema.sql": stream.ddl()}, "lakeClaim": "lake"}
    objects = render(rig.folder, values | {"secrets": {"BROKER": rig.broker.address}})
    rig.path = rig.folder / "mounted/lakefeed.yaml"
    rig.path.parent.mkdir()
    for name, text in objects["ConfigMap", "shop-lakefeed"]["data"].items():
        rig.path.with_name(name).write_text(text)

    def container(kind, name):
        [own] = pod(objects[kind, name])["spec"]["containers"]
        for source in own["envFrom"]:
            for key, value in objects["Secret", source["secretRef"]["name"]]["data"].items():
                monkeypatch.setenv(key, base64.b64decode(value).decode())
        for variable in own["env"]:
            monkeypatch.setenv(variable["name"], variable["value"])
        return own

    def serve(name):
        own, port = container("Deployment", name), free_port()
        address = f"0.0.0.0:{own['ports'][0]['containerPort']}"
        assert address in own["args"]
        process = rig.start(*(f"{HOST}:{port}" if word == address else word for word in own["args"]))
        eventually(lambda: listening(port) or process.poll() is not None)
        assert process.poll() is None, process.log.read_text()
        client = httpx.Client(base_url=f"http://{HOST}:{port}", timeout=60, trust_env=False)
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            eventually(lambda probe=probe: client.get(own[probe]["httpGet"]["path"]).is_success, probe)
        return process, client

    now = datetime.now(UTC)
    rig.send([at(stream, (now - timedelta(2)).isoformat()).insert(id=1, name="a")])
    rig.send([at(stream, (now + timedelta(1)).isoformat()).insert(id=2, name="later")])
    services = [serve("ingest"), serve("monitor")]
    for name in ("merge", "compact"):
        rig.run(*container("CronJob", name)["args"])
    assert names(rig.merged("items")) == {1: "a"}

    texts = (DEPLOY / "prometheus/alerts.yaml").read_text() + (DEPLOY / "grafana/lakefeed.json").read_text()
    scraped = "".join(client.get("/metrics").text for _, client in services)
    # A family is declared even while it has no series, as those of targets have none here.
    exported = set(re.findall(r"^(?:# TYPE )?(lakefeed_\w+)", scraped, re.MULTILINE))
    used = set(re.findall(r"lakefeed_\w+", texts))
    assert len(used) > 15 and used <= exported
    for metric, label, choices in re.findall(r'(lakefeed_\w+)\{(\w+)=~?"([\w|]+)"\}', texts):
        assert all(re.search(rf'^{metric}\{{.*{label}="{one}"', scraped, re.MULTILINE) for one in choices.split("|"))
    for process, client in services:
        client.close()
        process.terminate()
        assert process.wait(120) == 0
