"""Moto, standing in for S3 and DynamoDB."""

import sys

import boto3

from .base import HOST, OFFLINE, Server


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
