"""Kubernetes' API server on etcd. It admits and stores objects; with no controllers and no nodes, no pod runs."""

import json
import secrets
import ssl

import httpx

from . import packages
from .base import HOST, Server, free_port


class Etcd(Server):
    @staticmethod
    def install():
        return packages.conda("etcd", "3.4.16") / "bin/etcd"

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def prepare(self):
        peer = f"http://{HOST}:{free_port()}"
        settings = {
            "data-dir": self.folder / "data",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        return [self.install(), *(f"--{name}={value}" for name, value in settings.items())]


class ApiServer(Server):
    def __init__(self, folder, etcd):
        super().__init__(folder)
        self._etcd, self._token = etcd, secrets.token_hex()
        self._url, self._certificate = f"https://{HOST}:{self.port}", self.folder / "apiserver.crt"
        self.kubeconfig = self.folder / "kubeconfig"

    @staticmethod
    def install():
        return packages.conda("kubernetes-server", "1.34.3") / "bin/kube-apiserver"

    def prepare(self):
        key, tokens = self.folder / "accounts.key", self.folder / "tokens.csv"
        packages.run(packages.program("openssl", "openssl"), "genrsa", "-out", key, 2048)
        tokens.write_text(f"{self._token},admin,admin,system:masters\n")
        cluster = {"server": self._url, "certificate-authority": str(self._certificate)}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(kubeconfig))
        settings = {
            "etcd-servers": self._etcd.url,
            "bind-address": HOST,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",  # The others refuse a loopback address.
            "secure-port": self.port,
            "cert-dir": self.folder,
            "token-auth-file": tokens,
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.96.0.0/24",
            "service-account-issuer": self._url,
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
        }
        return [self.install(), *(f"--{name}={value}" for name, value in settings.items())]

    def ready(self):
        return super().ready() and self.request("GET", "/readyz").is_success

    def request(self, method, path, body=None):
        trusted = ssl.create_default_context(cafile=self._certificate)
        options = {"headers": {"Authorization": f"Bearer {self._token}"}, "timeout": 60, "trust_env": False}
        return httpx.request(method, self._url + path, json=body, verify=trusted, **options)
