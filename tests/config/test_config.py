import pytest

from lakefeed.config import load_config
from lakefeed.errors import UsageError, redact
from tests.support.rig import run_command

TABLE = "lake: ./lake\ntables:\n  orders:\n    topics: [a.b.orders]\n"


def load(folder, text):
    (folder / "lakefeed.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(folder / "lakefeed.yaml")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (TABLE + "    primary_keys: [id]\n", ["tables.orders.primary_keys", "primary_key"]),
        (TABLE + "    mode: insert\n", ["tables.orders.mode", "upsert"]),
        (TABLE + "    retain: soon\n", ["tables.orders.retain", "7d"]),
        (TABLE + "ingest:\n  intervall: 5m\n", ["ingest.intervall", "interval"]),
        (TABLE + "timezone: Mars/Olympus\n", ["timezone", "IANA"]),
        (TABLE + "defaults:\n  engin: spark\n", ["defaults.engin", "engine"]),
        (TABLE + "    source: mysql://u:${NOT_SET_ANYWHERE}@h/d/t\n", ["NOT_SET_ANYWHERE", "tables.orders.source"]),
        (TABLE + "  orders: {}\n", ["orders", "line 5"]),
        (TABLE.replace("orders:", "../up:"), ["letters"]),
        (TABLE + "\tmode: history\n", ["line 5"]),
        ("", ["lake"]),
    ],
)
def test_a_mistake_names_its_place_and_fix(tmp_path, text, said):
    with pytest.raises(UsageError) as raised:
        load(tmp_path, text)
    assert all(words in str(raised.value) for words in said), raised.value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_alike(tmp_path, encoding):
    assert load(tmp_path, TABLE.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, TABLE)


def test_defaults_fill_in_the_name_and_paths_lie_beside_the_file(tmp_path):
    config = load(tmp_path, "lake: out\ndefaults: {topics: ['db.{table}'], ddl: '{table}.sql'}\ntables:\n  a:\n  b:\n")
    assert config.lake == str(tmp_path / "out")
    assert (config.table("b").topics, config.table("b").ddl) == (["db.b"], tmp_path / "b.sql")


def test_secrets_stay_out_of_errors(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "p@ss/w:rd-1")
    config = load(tmp_path, TABLE + "    source: mysql://u:${DB_PASSWORD}@h/d/t\nkafka: {sasl.password: typed-in}\n")
    assert "w:rd" not in repr(config) and "typed-in" not in repr(config)
    assert redact("refused p@ss/w:rd-1 and typed-in") == "refused *** and ***"
    (tmp_path / "lakefeed.yaml").write_text(TABLE + "    source: oracle://u:other-secret@h/d\n")
    result = run_command("merge", "--config", tmp_path / "lakefeed.yaml")
    assert result.status == 2 and "other-secret" not in result.err


def test_a_missing_config_and_an_unknown_table_are_wrong_calls(tmp_path):
    assert run_command("merge", "--config", tmp_path / "lakefeed.yaml").status == 2
    load(tmp_path, TABLE)
    result = run_command("merge", "--table", "order", "--config", tmp_path / "lakefeed.yaml")
    assert result.status == 2 and "Did you mean orders" in result.err
