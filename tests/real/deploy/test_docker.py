"""What can be checked of docker/ without a container engine."""

import json
from pathlib import Path

import pytest
import yaml

from tests.servers import packages, tools
from tests.servers.base import HOST
from tests.support.rig import by_key, eventually

DOCKER = Path(__file__).parents[3] / "docker"


@pytest.fixture
def services(tmp_path):
    command = [tools.compose(), "--file", DOCKER / "compose.yaml", "config", "--format", "json"]
    return json.loads(packages.run(*command, env={"HOME": str(tmp_path)}))["services"]


def test_the_dockerfiles_pass_hadolint():
    packages.run(tools.hadolint(), DOCKER / "Dockerfile", DOCKER / "connect/Dockerfile")


def test_the_stack_names_files_that_exist_and_publishes_on_loopback_only(services):
    for service in services.values():
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if mount["type"] == "bind")
        assert all(port["host_ip"] == HOST for port in service.get("ports", ()))
        assert "image" in service or Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()


def test_the_stacks_database_connector_and_config_give_the_sample_rows(
    services, servers, connect, real_rig, monkeypatch
):
    mysql, rig = servers("mysql"), real_rig
    with mysql.connect() as connection, connection.cursor() as cursor:
        for statement in (DOCKER / "stack/shop.sql").read_text().replace("shop", "sample").split(";")[:-1]:
            cursor.execute(statement)
    connector = json.loads((DOCKER / "connect/shop.json").read_text().replace("shop", "sample"))["config"]
    del connector["schema.history.internal.kafka.bootstrap.servers"]
    config = (DOCKER / "stack/lakefeed.yaml").read_text().replace("shop", "sample")
    config = yaml.safe_load(config.replace("@mysql:3306", f"@{HOST}:{mysql.port}"))
    rig.configure(**config | {"lake": "lake", "kafka": rig.settings["kafka"], "metastore": None})
    for name, value in services["lakefeed"]["environment"].items():
        monkeypatch.setenv(name, value)

    def changes():
        rig.run("ingest", "--drain")
        return set(rig.query("SELECT DISTINCT op FROM raw.orders")["op"].to_pylist())

    def equal():
        rig.run("ingest", "--drain")
        return rig.query("SELECT id, status, total FROM orders ORDER BY id").to_pylist() == [
            dict(zip(("id", "status", "total"), row, strict=True))
            for row in mysql.execute("sample", "SELECT id, status, total FROM orders ORDER BY id")
        ]

    try:
        connect.add("sample", connector | {"database.hostname": HOST, "database.port": mysql.port})
        connect.wait_streaming("sample")
        eventually(lambda: changes() == set("rcud"), "each kind of change")
    finally:
        for (event,) in mysql.execute(
            None, "SELECT event_name FROM information_schema.events WHERE event_schema = 'sample'"
        ):
            mysql.execute("sample", f"DROP EVENT {event}")
    eventually(equal, "the database's rows")
    assert by_key(rig.delta("live", "orders")) == rig.live("orders")
    rig.run("heal")
    rig.run("merge")
    rig.run("verify")
    connect.remove("sample")
