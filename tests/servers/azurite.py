"""Azurite, standing in for Azure's Blob service. It has no hierarchical namespace."""

import base64
import hmac
from urllib.parse import urlencode

import httpx

from . import packages
from .base import HOST, Server

ACCOUNT, KEY = "lakefeedtest", base64.b64encode(b"a dummy key for Azurite").decode()


class Azurite(Server):
    """Its data is in memory."""

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"http://{HOST}:{self.port}/{ACCOUNT}"

    @staticmethod
    def install():
        return packages.npm("azurite", "3.35.0") / "azurite-blob"

    def prepare(self):
        options = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
        address = ["--blobHost", HOST, "--blobPort", self.port]
        return ["env", f"AZURITE_ACCOUNTS={ACCOUNT}:{KEY}", self.install(), *address, *options]

    def create_container(self, name):
        httpx.put(f"{self.url}/{name}?restype=container&{account_sas()}", trust_env=False).raise_for_status()


def account_sas(expiry="2999-01-01T00:00:00Z"):
    fields = {"sp": "rwdlac", "ss": "b", "srt": "sco", "st": "", "se": expiry, "sip": "", "spr": "", "sv": "2019-12-12"}
    signed = "\n".join([ACCOUNT, *fields.values(), ""])
    signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed.encode(), "sha256"))
    return urlencode({name: value for name, value in fields.items() if value} | {"sig": signature})
