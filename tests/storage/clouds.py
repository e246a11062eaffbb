"""Fixtures for lakes on Azure's and Google's emulators."""

import os
from uuid import uuid4

import pytest

from tests.servers.azurite import ACCOUNT, KEY, Azurite
from tests.servers.base import HOST
from tests.servers.google_storage import FakeGcs, XmlShim


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with Azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture(scope="session")
def fake_gcs(tmp_path_factory):
    with FakeGcs(tmp_path_factory.mktemp("gcs")) as server:
        yield server


@pytest.fixture
def shim(fake_gcs, monkeypatch):
    """Also the proxy for every host but this one, which it refuses, and Google's metadata server."""
    with XmlShim(fake_gcs) as server:
        for name in [name for name in os.environ if name.startswith(("AZURE_", "GOOGLE_", "IDENTITY_", "MSI_"))]:
            monkeypatch.delenv(name)
        for name, value in {"http_proxy": server.url, "https_proxy": server.url, "no_proxy": HOST}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"):
            monkeypatch.setenv(name, server.address)
        yield server


@pytest.fixture
def abfss_bucket(azurite, shim, monkeypatch):
    name = uuid4().hex
    azurite.create_container(name)
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", azurite.url)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", KEY)
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")  # so never the machine's identity
    return f"abfss://{name}@{ACCOUNT}.dfs.core.windows.net"


@pytest.fixture
def gs_bucket(fake_gcs, shim, monkeypatch, tmp_path):
    name = uuid4().hex
    fake_gcs.create_bucket(name)
    monkeypatch.setenv("GOOGLE_BASE_URL", shim.url)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", shim.key_file(tmp_path / "key.json"))
    return f"gs://{name}"


@pytest.fixture(params=["abfss", "gs"])
def cloud_bucket(request):
    return request.getfixturevalue(f"{request.param}_bucket")
