import os
from contextlib import closing

import pytest

from tests.servers.kerberos import REALM, Kdc, KerberosKafka, client_with_gssapi
from tests.support.events import Stream
from tests.support.rig import Rig

pytestmark = pytest.mark.platform


def test_a_client_built_as_the_docs_say_logs_in(tmp_path):
    path = os.pathsep.join([str(client_with_gssapi()), *filter(None, [os.environ.get("PYTHONPATH")])])
    with (
        Kdc(tmp_path / "kdc") as kdc,
        KerberosKafka(tmp_path / "kafka", kdc) as kafka,
        closing(Rig(tmp_path, kafka)) as rig,
    ):

        def drain(principal):
            entry = f'useKeyTab=true keyTab="{kdc.folder}/lakefeed.keytab" principal="{principal}@{REALM}"'
            rig.configure(
                kafka={
                    "bootstrap.servers": kafka.kerberos_address,
                    "security.protocol": "SASL_PLAINTEXT",
                    "sasl.mechanism": "GSSAPI",
                    "sasl.jaas.config": f"com.sun.security.auth.module.Krb5LoginModule required {entry};",
                }
            )
            process = rig.start("ingest", "--drain", env=kdc.variables | {"PYTHONPATH": path})
            return process.wait(120), process.log.read_text()

        items = Stream()
        rig.table("items", topics=items.topic)
        rig.send([items.insert(id=1, name="a")])
        status, log = drain("stranger")
        assert status == 1 and "sasl.kerberos.keytab" in log, log
        status, log = drain("lakefeed")
        assert status == 0, log
        assert list(rig.live("items")) == [1]
