"""A replica set that asks for TLS and a login, and servers that are no replica set."""

import shutil
import subprocess
from contextlib import closing

import pymongo
import pytest

from lakefeed.config import Table
from lakefeed.connectors import connector_for, open_sources
from lakefeed.errors import Unavailable, UsageError
from tests.servers.base import HOST
from tests.servers.mongodb import REPLICA_SET, Mongod

pytestmark = pytest.mark.long


class Guarded(Mongod):
    def prepare(self):
        key, self.certificate, both = (self.folder / name for name in ("key", "certificate.pem", "both.pem"))
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}"
        files = ["-keyout", both, "-out", self.certificate]
        subprocess.run([shutil.which("openssl"), *request.split(), *files], check=True, capture_output=True)
        both.write_text(both.read_text() + self.certificate.read_text())
        key.write_text("keyofthetest")
        key.chmod(0o600)
        tls = ["--tlsMode=preferTLS", f"--tlsCertificateKeyFile={both}", f"--tlsCAFile={self.certificate}"]
        return [*super().prepare(), f"--keyFile={key}", *tls, "--tlsAllowConnectionsWithoutCertificates"]


class Standalone(Mongod):
    def prepare(self):
        return [option for option in super().prepare() if not str(option).startswith(("--replSet", "--oplogSize"))]


class ConfigServer(Mongod):
    def prepare(self):
        return [*super().prepare(), "--configsvr"]


class Router(Mongod):
    def __init__(self, folder, config_server):
        super().__init__(folder)
        self.config_server = config_server

    def prepare(self):
        options = [f"--bind_ip={HOST}", f"--port={self.port}", "--nounixsocket"]
        options.append("--setParameter=mongosShutdownTimeoutMillisForSignaledShutdown=0")
        return [self.install() / "mongos", f"--configdb={REPLICA_SET}/{self.config_server.address}", *options]


def initiate(server):
    server.command("replSetInitiate", {"_id": REPLICA_SET, "members": [{"_id": 0, "host": server.address}]})
    server.wait(lambda: server.command("hello")["isWritablePrimary"], "elect a primary")


def source_at(url):
    [source] = open_sources(Table(name="items", source=[url]))
    return closing(source)


def test_the_role_read_is_enough_over_tls(tmp_path):
    with Guarded(tmp_path) as server:
        initiate(server)
        server.command("createUser", "root", pwd="root", roles=["root"])
        with pymongo.MongoClient(server.address, username="root", password="root") as root:
            root.shop.command("createUser", "reader", pwd="p@ss/word", roles=["read"])
            root.shop.items.insert_one({"_id": 1})
            root.other.items.insert_one({"_id": 1})
        plain = f"mongodb://reader:p%40ss%2Fword@{server.address}/{{}}?authSource=shop&connect_timeout=1"
        url = f"{plain}&tls=true&tlsCAFile={server.certificate}"
        with source_at(url.format("*/*")) as source:
            assert source.definition() and source.position() and source.size()[0] == source.count(5) == 1
            assert source.identity().unique_id == f"{REPLICA_SET},{server.address}"
            assert source.why_not_captured(1 << 60, None) is None and not source.lacks("other", "gone")
            assert not list(connector_for("mongodb").checks.server_findings(source))
        with source_at(url.format("other/items")) as source, pytest.raises(UsageError, match="role `read` on other"):
            source.definition()
        with (
            source_at(f"{plain}&tls=true".format("shop/items")) as source,
            pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"),
        ):
            source.definition()


def test_a_server_outside_a_replica_set_is_refused(tmp_path):
    with (
        Standalone(tmp_path) as server,
        source_at(f"mongodb://{server.address}/shop/items") as source,
        pytest.raises(UsageError, match="not a member of a replica set"),
    ):
        source.definition()


def test_a_sharded_cluster_is_refused_at_its_router_and_at_a_member(tmp_path):
    with ConfigServer(tmp_path / "config") as member:
        initiate(member)
        with Router(tmp_path / "router", member) as router:
            for server in (router, member):
                with (
                    source_at(f"mongodb://{server.address}/shop/items") as source,
                    pytest.raises(UsageError, match="sharded cluster"),
                ):
                    source.definition()
