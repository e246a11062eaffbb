"""The image is built and run, and the chart is installed on a real API server. `make test-image` runs these."""

import base64
import json
import os
import tomllib
from contextlib import ExitStack, closing

import httpx
import pytest

from tests.merge.support import items, names
from tests.real.deploy.test_helm import CHART, EVERYTHING, pod
from tests.servers import packages, tools
from tests.servers.base import HOST
from tests.servers.image import ROOT, Container, Image
from tests.servers.kubernetes import ApiServer, Etcd
from tests.support.rig import by_key

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]
USER = 10001
WORKLOADS = ("/apis/apps/v1/namespaces/{}/deployments", "/apis/batch/v1/namespaces/{}/cronjobs")
IMPORT_EVERYTHING = """
import importlib, pkgutil, lakefeed

for module in pkgutil.walk_packages(lakefeed.__path__, "lakefeed."):
    if "spark" not in module.name and module.name != "lakefeed.__main__":
        importlib.import_module(module.name)
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    with closing(Image(tmp_path_factory.mktemp("image"))) as made:
        made.build()
        yield made


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd, ApiServer(tmp_path_factory.mktemp("api"), etcd) as server:
        yield server


class Release:
    """The chart, in a namespace of its own that enforces Kubernetes' strictest rules for pods."""

    def __init__(self, cluster, namespace):
        self._cluster, self.namespace = cluster, namespace
        metadata = {"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        cluster.request("POST", "/api/v1/namespaces", {"metadata": metadata}).raise_for_status()

    def helm(self, *command):
        env = {"HOME": str(self._cluster.folder), "KUBECONFIG": str(self._cluster.kubeconfig)}
        packages.run(tools.helm(), *command, "--namespace", self.namespace, env=env)

    def apply(self, command, values):
        path = self._cluster.folder / "values.json"
        path.write_text(json.dumps(values))
        self.helm(command, "shop", CHART, "--values", path)

    def get(self, kind, name="shop-lakefeed"):
        path = f"/api/v1/namespaces/{self.namespace}/{kind}/{name}"
        return self._cluster.request("GET", path).raise_for_status().json()

    def workloads(self):
        """By component."""
        found = {}
        for path in WORKLOADS:
            listed = self._cluster.request("GET", path.format(self.namespace)).raise_for_status().json()
            for item in listed["items"]:
                name = item["metadata"]["name"].removeprefix("shop-lakefeed-")
                found[name] = item | {"kind": listed["kind"].removesuffix("List")}
        return found


class Shop:
    """`items` comes through Kafka. `people` is only in PostgreSQL, so nothing but healing can load it."""

    def __init__(self, rig, postgres, database):
        self._rig, self._stream = rig, items(rig)
        postgres.create_database(database)
        postgres.execute(database, "CREATE TABLE people (id INT PRIMARY KEY, name TEXT)")
        postgres.execute(database, "INSERT INTO people VALUES (1, 'Ada'), (2, 'Зоя')")
        rig.create_topic("db.public.people")
        rig.table("people", topics=["db.public.people"], source="${SOURCE}", heal=True)
        rig.configure(lake="/lake", defaults={"live": True}, ingest={"interval": "1s"}, monitor={"interval": "1s"})
        self.config, self.secrets = rig.path.read_text(), {"SOURCE": postgres.url(database, "people")}
        self.mounts = {"/lake": rig.folder / "lake", "/etc/lakefeed": rig.folder / "mounted"}
        for folder in self.mounts.values():
            folder.mkdir()
        os.chown(rig.folder / "lake", USER, USER)
        rig.table("people", source=self.secrets["SOURCE"])
        rig.configure(lake="lake")  # where the test reads it

    def check(self, container):
        """Both live tables get their rows, and the container's metrics tell of the healing."""
        self._rig.send([self._stream.insert(id=1, name="old"), self._stream.update(id=1, name="new")])
        for table, rows in {"items": {1: "new"}, "people": {1: "Ada", 2: "Зоя"}}.items():
            container.wait(lambda table=table, rows=rows: self._live(table) == rows, f"fill live/{table}", 90)
        with httpx.Client(base_url=f"http://{HOST}:{container.port}", timeout=60, trust_env=False) as client:
            healed = 'lakefeed_last_heal_timestamp_seconds{table="people"}'
            container.wait(lambda: healed in client.get("/metrics").text, "report the healing", 90)
            assert 'lakefeed_heal_stuck{table="people"} 0' in client.get("/metrics").text
            assert all(client.get(path).is_success for path in ("/", "/healthz", "/readyz"))
        assert {path.stat().st_uid for path in self.mounts["/lake"].glob("live/*/_delta_log")} == {USER}

    def _live(self, table):
        exists = any(self.mounts["/lake"].glob(f"live/{table}/_delta_log/*.json"))
        return exists and names(by_key(self._rig.delta("live", table)))


def test_it_runs_as_its_own_user_who_cannot_write_even_to_its_home(image):
    assert image.run(entrypoint="id").startswith(f"uid={USER}(lakefeed) gid={USER}(lakefeed)")
    with pytest.raises(RuntimeError, match="Read-only file system"):
        image.run("file", entrypoint="touch")


def test_it_has_every_extra_but_spark(image):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    needed = [requirement for name in extras.keys() - {"spark", "all"} for requirement in extras[name]]
    options = {"entrypoint": "python", "network": False}
    assert "Would install" not in image.run("-m", "pip", "install", "--dry-run", "--no-index", *needed, **options)
    image.run("-c", IMPORT_EVERYTHING, **options)
    assert not list(image.root.glob("opt/lakefeed/lib/*/site-packages/pyspark"))


def test_the_demo_needs_no_network(image):
    output = image.run("demo", "--dir", "/tmp/demo", network=False)
    assert "merged/orders, read as a Delta table, equals" in output
    assert "live/orders, read as a Delta table, equals" in output


def test_the_default_command_keeps_live_tables_heals_and_stops_cleanly(image, rig, servers):
    shop = Shop(rig, servers("postgres"), "image_run")
    (shop.mounts["/etc/lakefeed"] / "lakefeed.yaml").write_text(shop.config)
    with Container(rig.folder, image, image.config["Cmd"], mounts=shop.mounts, env=shop.secrets) as container:
        shop.check(container)
        assert container.terminate() == 0
    assert "Read-only" not in container.log.read_text()


def test_the_chart_is_installed_upgraded_and_removed_and_its_pods_are_admitted(cluster):
    release = Release(cluster, "everything")
    values = EVERYTHING | {"serviceMonitor": {"enabled": False}}  # Only the Prometheus Operator adds that kind.
    release.apply("install", values)
    before = release.workloads()
    assert set(before) == {"ingest", "monitor", "replicate", "compact", "merge"}
    assert release.get("serviceaccounts")["metadata"]["annotations"]["role"] == "lake"
    for name, item in before.items():
        wanted = {"metadata": pod(item)["metadata"] | {"name": name}, "spec": pod(item)["spec"]}
        answer = cluster.request("POST", "/api/v1/namespaces/everything/pods", wanted)
        assert answer.is_success, answer.text
        made = answer.json()
        assert made["metadata"]["labels"]["azure.workload.identity/use"] == "true"
        volumes = {volume["name"]: volume for volume in made["spec"]["volumes"]}
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in made["spec"]["containers"][0]["volumeMounts"]}
        assert mounts["/secrets/kafka.tls"]["secret"] == {"secretName": "kafka.tls", "defaultMode": 0o440}

    release.apply("upgrade", values | {"config": values["config"] + "defaults: {live: true}\n"})
    after = release.workloads()
    assert all(pod(after[name]) != pod(before[name]) for name in before)
    release.helm("uninstall", "shop")
    assert not release.workloads()


def test_the_installed_pods_keep_live_tables_heal_merge_and_compact(cluster, image, rig, servers):
    shop, release = Shop(rig, servers("postgres"), "image_chart"), Release(cluster, "shop")
    release.apply("install", {"config": shop.config, "secrets": shop.secrets, "lakeClaim": "lake"})
    for name, text in release.get("configmaps")["data"].items():
        (shop.mounts["/etc/lakefeed"] / name).write_text(text)
    workloads = release.workloads()

    def as_installed(name):
        [own] = pod(workloads[name])["spec"]["containers"]
        assert {mount["mountPath"] for mount in own["volumeMounts"]} == {*shop.mounts, "/tmp"}
        [secret] = (release.get("secrets", source["secretRef"]["name"]) for source in own["envFrom"])
        env = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
        return own["args"], {"mounts": shop.mounts, "env": env | {one["name"]: one["value"] for one in own["env"]}}

    with ExitStack() as stack:
        running = {}
        for name in ("ingest", "monitor"):
            arguments, options = as_installed(name)
            running[name] = stack.enter_context(Container(rig.folder / name, image, arguments, **options))
        shop.check(running["monitor"])
        arguments, options = as_installed("compact")
        image.run(*arguments, **options)
        image.run("merge", **as_installed("merge")[1])  # Its own arguments would wait for a day to end.
        assert [container.terminate() for container in running.values()] == [0, 0]
    assert names(rig.merged("people")) == {1: "Ada", 2: "Зоя"}
    assert rig.raw("items").state.compacted_ms
