"""Opens a table of the lake with delta-rs, as any Delta reader would."""

import tempfile
import weakref
from pathlib import Path

import botocore.session
from deltalake import DeltaTable


def delta_table(store, folder, version=None):
    """A table on Azure's or Google's emulator is downloaded first, since delta-rs cannot list a log there."""
    if store.root.startswith(("abfss://", "gs://")):
        return _downloaded(store, folder, version)
    return DeltaTable(store.url(folder), version, _s3_options(store) if store.root.startswith("s3://") else None)


def _s3_options(store):
    settings, keys = store.storage.hadoop_settings, botocore.session.get_session().get_credentials()
    options = {"aws_region": settings["fs.s3a.endpoint.region"], "aws_endpoint_url": settings["fs.s3a.endpoint"]}
    options |= {"aws_access_key_id": keys.access_key, "aws_secret_access_key": keys.secret_key}
    return options | {"allow_http": "true"} | ({"aws_session_token": keys.token} if keys.token else {})


def _downloaded(store, folder, version):
    """The log comes first, so that the files of its last commit are there."""
    copy = tempfile.TemporaryDirectory()
    for part in (f"{folder}/_delta_log", folder):
        for file in store.list(part):
            if (part != folder or "/_delta_log/" not in file.path) and (data := store.read(file.path)) is not None:
                (target := Path(copy.name, file.path)).parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(data)
    weakref.finalize(store, copy.cleanup)
    return DeltaTable(f"{copy.name}/{folder}", version)
