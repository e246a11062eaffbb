"""Java's settings as they are copied from a .properties file or a connector's JSON."""

import pytest

from lakefeed.config.load import load_config
from lakefeed.errors import UsageError
from lakefeed.kafka.java_settings import translated
from tests.support.rig import run_command

PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule"
BODY = "A" * 64, "nB" * 32, "Cw=="


@pytest.mark.parametrize(
    ("entry", "password"),
    [
        (rf"{PLAIN} required username=\"me\" password=\"s3 cret\";", "s3 cret"),
        (rf"{PLAIN} required\r\n\tusername=\"me\"\n  password=\"s3cret\";\n", "s3cret"),
        (rf'{PLAIN} required username\="me" password\="s3\=cret";', "s3=cret"),
        (rf'{PLAIN} \ required \ username="me" \ password="s3cret" \ ;', "s3cret"),
        (rf'{PLAIN} required\ username="me"\ password="s3cret";', "s3cret"),
        (f'{PLAIN} \\\r\n  Required\\\r\n username="me" \\\r\n password="s3cret";\r\n', "s3cret"),
        (rf'{PLAIN} required username="me" password="s3 \ a=b";', "s3  a=b"),
    ],
)
def test_a_jaas_entry(entry, password):
    assert translated({"sasl.jaas.config": entry}) == {"sasl.username": "me", "sasl.password": password}


@pytest.mark.parametrize("line_end", ["\n", " ", " \\ ", r"\n", r"\r\n", "\\n\\\n  ", ""])
def test_a_certificate(line_end):
    lines = ["-----BEGIN CERTIFICATE-----", *BODY, "-----END CERTIFICATE-----"]
    assert translated({"ssl.truststore.certificates": line_end.join(lines)}) == {"ssl.ca.pem": "\n".join([*lines, ""])}


@pytest.mark.parametrize("password", ["*hunter2", "!hunter2", "!hunter2!x", "!!hunter2"])
def test_a_password_that_yaml_misreads_is_not_quoted(tmp_path, password):
    (path := tmp_path / "lakefeed.yaml").write_text(f"kafka:\n  sasl.password: {password}\n")
    with pytest.raises(UsageError, match=r"line 2.*quote") as refusal:
        load_config(path)
    assert "hunter" not in str(refusal.value)


def test_init_keeps_a_secret_private_that_yaml_escapes(rig, items):
    rig.send([items.insert(id=1, name="a")])
    path, brokers, password = rig.folder / "new.yaml", rig.config.kafka["bootstrap.servers"], "it's #1"
    run_command("--config", str(path), "init", "--bootstrap-servers", brokers, "--kafka", f"sasl.password={password}")
    assert load_config(path).kafka["sasl.password"] == password and path.stat().st_mode & 0o077 == 0
