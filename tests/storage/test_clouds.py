"""What Azure and Google add to the contract: their logins, large files, throttling, and copies that take a while."""

import json
import os
import sys
import time
from urllib.parse import parse_qs, quote

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakefeed.errors import StorageOutage, UsageError
from lakefeed.lake.store import scan_files
from lakefeed.storage.schemes import open_storage
from tests.servers.azurite import ACCOUNT, KEY, AzureFront, account_sas
from tests.servers.base import HOST, free_port
from tests.support.faults.helpers import GO_ON
from tests.support.rig import eventually

pytestmark = pytest.mark.platform


def assert_usable(root):
    storage = open_storage(f"{root}/lake")
    assert storage.write_if_absent("a/b", b"1")
    storage.copy("a/b", "a/c")
    assert storage.read("a/c") == b"1" and len(storage.list("a")) == 2
    return storage


@pytest.fixture
def front(azurite, abfss_bucket, monkeypatch):
    """The lake is reached with a managed identity's token."""
    with AzureFront(azurite) as server:
        monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
        monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"{server.url}/{ACCOUNT}")
        monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
        monkeypatch.setenv("IDENTITY_ENDPOINT", f"{server.url}/token")
        monkeypatch.setenv("IDENTITY_HEADER", "dummy")
        yield server


def test_a_large_file_goes_up_in_parts_and_is_read_by_ranges(cloud_bucket):
    storage, rows = open_storage(cloud_bucket), pa.table({"n": np.arange(1_600_000)})
    with storage.create("t/draft") as file:
        pq.write_table(rows, file, compression="none", use_dictionary=False, row_group_size=400_000)
    storage.write("t/large", b"older")
    storage.move("t/draft", "t/large")
    assert [file.size > 10 << 20 for file in storage.list("t")] == [True]
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        storage.attach(connection)
        found = connection.sql(f"SELECT sum(n) FROM {scan_files([storage.duckdb_url('t/large')])}").fetchall()
    assert found == [(sum(range(len(rows))),)]
    with storage.open("t/large") as file:
        assert pq.read_table(file) == rows
        storage.write("t/large", bytes(2 << 20))
        with pytest.raises(StorageOutage):
            file.read_at(10, 0)


def test_files_that_are_gone_do_not_keep_the_others_from_being_deleted(cloud_bucket):
    storage, paths = open_storage(cloud_bucket), [f"t/{number}" for number in range(300)]
    for path in paths[1::20]:
        storage.write(path, b"1")
    storage.delete(paths)
    assert storage.list("t") == []


def test_a_missing_bucket_is_no_missing_file_and_reads_the_same_each_time(cloud_bucket):
    storage, messages = open_storage(cloud_bucket.replace("://", "://no")), set()
    for call in (storage.read, storage.list, storage.open):
        with pytest.raises(StorageOutage, match=r"NoSuchBucket|ContainerNotFound") as failure:
            call("a")
        messages.add(str(failure.value))
    assert len(messages) == 1


def test_an_upload_to_a_server_that_is_down_is_an_outage(abfss_bucket, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"http://{HOST}:{free_port()}/{ACCOUNT}")
    with pytest.raises(StorageOutage, match="error sending request"), open_storage(abfss_bucket).create("a") as file:
        file.write(b"1")


def test_the_objects_that_stand_for_folders_are_no_files_and_go_with_their_folder(abfss_bucket):
    storage = open_storage(abfss_bucket)
    for path in ("t", "t/deep", "t/deep/_SUCCESS"):
        storage.write(path, b"")
    assert [file.path for file in storage.list("t")] == ["t/deep/_SUCCESS"]
    assert storage.list("t", recursive=False) == []
    storage.delete(["t/deep/_SUCCESS"])
    storage.delete_empty_folders(["t/deep"])
    assert storage.read("t/deep") is None
    storage.delete_folder("t")
    assert storage.list("") == []


def test_a_copy_that_azure_finishes_later_is_waited_for(abfss_bucket, front):
    front.looks_at_pending_copy = 2
    assert_usable(abfss_bucket)


def test_googles_one_write_a_second_to_a_name_is_waited_out(gs_bucket, shim):
    storage, shim.write_gap = open_storage(gs_bucket), 1
    storage.require_conditional_writes(".check-1")
    with storage.lock("target", GO_ON) as is_still_held:
        assert is_still_held()
    assert not storage.is_locked("target")
    for content in (b"1", b"2"):
        storage.write("note", content)
    assert storage.read("note") == b"2" and shim.throttled


@pytest.mark.parametrize("login", ["sas", "connection string", "connection string with a sas"])
def test_azures_keys(abfss_bucket, azurite, monkeypatch, login):
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    if login == "sas":
        monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", f"?{account_sas()}")
    else:
        own = f"SharedAccessSignature={account_sas()}" if "sas" in login else f"AccountName={ACCOUNT};AccountKey={KEY}"
        monkeypatch.delenv("AZURE_STORAGE_ENDPOINT")
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"{own};BlobEndpoint={azurite.url};")
    storage = assert_usable(abfss_bucket)
    storage.delete(["a/b", "a/gone"])
    storage.delete_folder("a")
    assert storage.list("") == []


def test_another_accounts_connection_string_is_passed_over(abfss_bucket, front, monkeypatch):
    other = f"AccountName=other;AccountKey={KEY};BlobEndpoint=http://{HOST}:{free_port()}/other"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", other)
    assert_usable(abfss_bucket)


def test_no_error_shows_a_sas(abfss_bucket, monkeypatch):
    sas = account_sas(expiry="2001-01-01T00:00:00Z")
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", sas)
    storage, (signature,) = open_storage(abfss_bucket), parse_qs(sas)["sig"]
    calls = [storage.read, storage.list, storage.open, lambda path: storage.delete([path, "b"])]
    for call in [*calls, lambda path: storage.copy(path, "b"), lambda _: open_storage(f"{abfss_bucket}/lake?{sas}")]:
        with pytest.raises((StorageOutage, UsageError)) as failure:
            call("a")
        assert not any(form[:12] in str(failure.value) for form in (signature, quote(signature, safe="")))


@pytest.mark.parametrize("login", ["Environment", "WorkloadIdentity", "AzureCli"])
def test_azures_identities(abfss_bucket, azurite, front, monkeypatch, tmp_path, login):
    with AzureFront(azurite, tmp_path / "entra.pem") as entra:
        entra.tokens = front.tokens
        variables = {"AZURE_TOKEN_CREDENTIALS": f"{login}Credential", "AZURE_AUTHORITY_HOST": entra.url}
        variables |= {"AZURE_TENANT_ID": "adfs", "AZURE_CLIENT_ID": "app", "REQUESTS_CA_BUNDLE": tmp_path / "entra.pem"}
        if login == "Environment":
            variables["AZURE_CLIENT_SECRET"] = "a dummy secret"
        elif login == "WorkloadIdentity":
            (tmp_path / "assertion").write_text("dummy")
            variables["AZURE_FEDERATED_TOKEN_FILE"] = tmp_path / "assertion"
        else:
            token = front.new_token()
            printed = json.dumps({"accessToken": token["access_token"], "expires_on": token["expires_on"]})
            (tmp_path / "az").write_text(f"#!{sys.executable}\nprint({printed!r})")
            (tmp_path / "az").chmod(0o700)
            variables["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        assert_usable(abfss_bucket)


def test_azure_without_a_login_says_what_to_set(abfss_bucket, monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    with pytest.raises(StorageOutage, match="az login"):
        open_storage(abfss_bucket).read("a")


def test_googles_workload_identity_federation(gs_bucket, shim, monkeypatch, tmp_path):
    (tmp_path / "assertion").write_text("dummy")
    source = {"credential_source": {"file": str(tmp_path / "assertion")}, "token_url": f"{shim.url}/token"}
    account = {"type": "external_account", "audience": "test", "subject_token_type": "jwt"}
    (tmp_path / "federated.json").write_text(json.dumps(account | source))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "federated.json"))
    assert_usable(gs_bucket)


def test_googles_metadata_server(rig, items, gs_bucket, monkeypatch, tmp_path):
    """In a process of its own, since google-auth reads the server's address when it is imported."""
    rig.configure(lake=gs_bucket)
    rig.send([items.insert(id=1, name="a")])
    with monkeypatch.context() as patch:
        patch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
        process = rig.start("ingest", "--drain", env={"CLOUDSDK_CONFIG": str(tmp_path)})
    assert process.wait(120) == 0, process.log.read_text()
    assert list(rig.live("items")) == [1]


def test_a_missing_google_key_file_says_what_to_set(gs_bucket, monkeypatch, tmp_path):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "missing.json"))
    with pytest.raises(UsageError, match=r"missing\.json.*gcloud auth"):
        open_storage(gs_bucket)


@pytest.mark.parametrize(("scheme", "issuer"), [("abfss", "front"), ("gs", "shim")])
def test_an_upload_outlasts_its_token(request, scheme, issuer):
    bucket, issuer = request.getfixturevalue(f"{scheme}_bucket"), request.getfixturevalue(issuer)
    issuer.token_seconds = 3
    storage = open_storage(bucket)
    with storage.create("large") as file:
        file.write(bytes(11 << 20))
        (first_expiry,) = issuer.tokens.values()
        eventually(lambda: time.time() > first_expiry)
    assert [file.size for file in storage.list("")] == [11 << 20]


@pytest.mark.parametrize("root", ["abfss://box/lake", "abfss://box@a.blob.core.windows.net", "{bucket}/a\\b"])
def test_an_azure_url_of_another_form_is_refused(abfss_bucket, root):
    with pytest.raises(UsageError, match=r"not of the form|backslash"):
        open_storage(root.format(bucket=abfss_bucket))
