"""Moto, standing in for S3 and DynamoDB, and SeaweedFS."""

import json
import sys
from contextlib import suppress

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from . import packages
from .base import HOST, OFFLINE, Server, free_port, listening


class Moto(Server):
    """`env` points boto3, delta-rs and PyArrow at it. Its data is in memory, so a restart empties it."""

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"http://{HOST}:{self.port}"
        self.env = OFFLINE | {"AWS_ENDPOINT_URL": self.url, "AWS_ALLOW_HTTP": "true"}

    def prepare(self):
        return [sys.executable, "-m", "moto.server", "--host", HOST, "--port", self.port]

    def client(self, service):
        session = boto3.Session(self.env["AWS_ACCESS_KEY_ID"], self.env["AWS_SECRET_ACCESS_KEY"])
        return session.client(service, region_name=self.env["AWS_REGION"], endpoint_url=self.url)


class SeaweedFS(Moto):
    """A real S3 server, which checks signatures and keeps its data over a restart."""

    def __init__(self, folder):
        super().__init__(folder)
        ports = ("master.port", "volume.port", "filer.port")
        self._ports = {name: free_port() for name in (*ports, *(f"{name}.grpc" for name in (*ports, "s3.port")))}

    @staticmethod
    def install():
        return packages.conda("seaweedfs", "4.18") / "bin/weed"

    def prepare(self):
        keys = {"accessKey": OFFLINE["AWS_ACCESS_KEY_ID"], "secretKey": OFFLINE["AWS_SECRET_ACCESS_KEY"]}
        identities = self.folder / "identities.json"
        identities.write_text(
            json.dumps({"identities": [{"name": "tests", "credentials": [keys], "actions": ["Admin"]}]})
        )
        options = self._ports | {
            "dir": self.folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "master.electionTimeout": "1s",
            "volume.max": 1000,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "s3.config": identities,
        }
        return [self.install(), "server", *(f"-{name}={value}" for name, value in options.items())]

    def ready(self):
        """The port opens before a volume can take data."""
        with suppress(BotoCoreError, ClientError):
            s3 = self.client("s3") if listening(self.port) else None
            if s3 and not any(bucket["Name"] == "ready" for bucket in s3.list_buckets()["Buckets"]):
                s3.create_bucket(Bucket="ready")
            return s3 and s3.put_object(Bucket="ready", Key="probe", Body=bytes(1 << 20))
        return False
