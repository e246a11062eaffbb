"""A Kerberos realm on loopback, a Kafka that belongs to it, and a confluent-kafka that can log in there."""

import os
import sys
from importlib.metadata import version
from pathlib import Path

from . import packages
from .base import HOST, Server, free_port
from .kafka import Kafka

REALM = "LAKEFEED.TEST"
LIBRDKAFKA_SOURCE = "@confluentinc/kafka-javascript@1.11.1"  # Confluent's npm package holds librdkafka 2.16.0.
_DEBIAN = {
    "libssl-dev": "include/openssl/ssl.h",
    "zlib1g-dev": "include/zlib.h",
    "libzstd-dev": "include/zstd.h",
    "libsasl2-dev": "include/sasl/sasl.h",
    "libsasl2-modules-gssapi-mit": "lib/*/sasl2/libgssapiv2.so",
}


def client_with_gssapi():
    """A folder for PYTHONPATH, built as docs/kafka.md says, but not optimized and not installed system-wide."""

    def build(folder):
        folder.mkdir()
        packages.run("npm", "pack", LIBRDKAFKA_SOURCE, cwd=folder)
        packages.run("tar", "xzf", *folder.glob("*.tgz"), cwd=folder)
        source = folder / "package/deps/librdkafka"
        quick = ["--disable-optimization", "--disable-debug-symbols"]
        packages.run("./configure", "--enable-gssapi", f"--prefix={folder}", *quick, cwd=source)
        packages.run("make", "-C", "src", "librdkafka.so.1", cwd=source)
        (source / "src/librdkafka.so").symlink_to("librdkafka.so.1")
        (folder / "librdkafka").symlink_to(source / "src")
        flags = {"CFLAGS": f"-O0 -I{folder}", "LDFLAGS": f"-L{source}/src -Wl,-rpath,{source}/src"}
        install = f"install --no-cache-dir --no-deps --no-binary confluent-kafka --target {folder}/python".split()
        packages.run(sys.executable, "-m", "pip", *install, wanted, env=os.environ | flags)

    for package, pattern in _DEBIAN.items():
        packages.apt(package, lambda pattern=pattern: next(Path("/usr").glob(pattern), None))
    wanted = f"confluent-kafka=={version('confluent-kafka')}"
    return packages.once(f"gssapi-{version('confluent-kafka')}", build) / "python"


class Kdc(Server):
    """It has the keytabs kafka.keytab and lakefeed.keytab. Clients need the environment in `variables`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.config = self.folder / "krb5.conf"
        self.variables = {"KRB5_CONFIG": str(self.config), "KRB5CCNAME": f"FILE:{self.folder}/tickets"}

    def prepare(self):
        packages.program("kinit", "krb5-user")
        kdc, admin = packages.program("krb5kdc", "krb5-kdc"), packages.program("kadmin.local", "krb5-admin-server")
        address = f"{HOST}:{self.port}"
        self.config.write_text(
            f"[libdefaults]\ndefault_realm = {REALM}\ndns_lookup_kdc = false\ndns_lookup_realm = false\n"
            'dns_canonicalize_hostname = false\nqualify_shortname = ""\nrdns = false\nudp_preference_limit = 1\n'
            f"[realms]\n{REALM} = {{\nkdc = {address}\nkdc_listen = {address}\nkdc_tcp_listen = {address}\n"
            f"database_name = {self.folder}/principals\nkey_stash_file = {self.folder}/stash\n}}\n"
        )
        env = ["env", f"KRB5_CONFIG={self.config}", f"KRB5_KDC_PROFILE={self.config}"]
        packages.run(*env, kdc.with_name("kdb5_util"), "create", "-s", "-P", "master")
        for name, principal in {"kafka": f"kafka/{HOST}", "lakefeed": "lakefeed"}.items():
            packages.run(*env, admin, "addprinc", "-randkey", principal)
            packages.run(*env, admin, "ktadd", "-k", self.folder / f"{name}.keytab", principal)
        return [*env, kdc, "-n"]


class KerberosKafka(Kafka):
    def __init__(self, folder, kdc):
        super().__init__(folder)
        self._kdc, self.kerberos_address = kdc, f"{HOST}:{free_port()}"

    def java(self, heap, *jar_folders):
        java, *options = super().java(heap, *jar_folders)
        return [java, f"-Djava.security.krb5.conf={self._kdc.config}", *options]

    def _settings(self):
        settings = super()._settings()
        settings["listeners"] += f",KERBEROS://{self.kerberos_address}"
        settings["advertised.listeners"] += f",KERBEROS://{self.kerberos_address}"
        settings["listener.security.protocol.map"] += ",KERBEROS:SASL_PLAINTEXT"
        return settings | {
            "sasl.kerberos.service.name": "kafka",
            "listener.name.kerberos.gssapi.sasl.jaas.config": "com.sun.security.auth.module.Krb5LoginModule required"
            f' useKeyTab=true storeKey=true keyTab="{self._kdc.folder}/kafka.keytab" principal="kafka/{HOST}@{REALM}";',
        }
