"""Files written by the databases' own clients read back as the rows that went in."""

import os
import subprocess
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from lakefeed.connectors import connector_for
from lakefeed.connectors.ddl_files import read_ddl
from lakefeed.exports import ExportError, ExportOptions, read_export
from tests.servers.base import HOST
from tests.servers.database import PASSWORD, USER

DATABASE = f"exports{uuid.uuid4().hex[:8]}"
TEXTS = ["", 'say "hi", it\'s; a|b', "tab\tline\nreturn\r", "C:\\new\\", "\\N", "🍵 東京", " padded "]
FULL = {
    "price": Decimal("-1234567890123456789012345678.0123456789"),
    "ratio": 0.1 + 0.2,
    "day": date(1, 1, 1),
    "seen": datetime(9999, 12, 31, 23, 59, 59, 999999),
    "sent": datetime(2024, 3, 31, 1, 30, 0, 5, UTC),
    "picture": bytes(range(256)),
}
ROWS = [{"id": key, **FULL, "note": text} for key, text in enumerate(TEXTS)]
ROWS.append(dict.fromkeys(ROWS[0]) | {"id": 99})


def fill(server, columns):
    server.create_database(DATABASE)
    server.execute(DATABASE, f"CREATE TABLE t ({columns})")
    for row in ROWS:
        server.execute(
            DATABASE, f"INSERT INTO t ({', '.join(row)}) VALUES ({', '.join(['%s'] * len(row))})", [*row.values()]
        )


def expected(**constants):
    return [row | constants for row in ROWS]


def write(path, *command):
    with path.open("wb") as file:
        subprocess.run(command, stdout=file, check=True, env=os.environ | {"PGTZ": "Europe/Berlin"})
    return path


def read(path, declared, **options):
    """`declared` is what `read_ddl` gives: the table's definition and its dialect."""
    definition, dialect = declared
    options = ExportOptions(as_streamed=connector_for(dialect).as_streamed, **options)
    rows = pa.concat_tables(read_export(path, definition, options))
    return rows.sort_by("id").to_pylist()


@pytest.fixture(scope="module")
def maria(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    server = servers("mariadb")
    fill(
        server,
        "id int PRIMARY KEY, price decimal(38,10), ratio double, day date, seen datetime(6),"
        " sent timestamp(6) NULL, picture blob, flag bit(1) DEFAULT 1, mask bit(12) DEFAULT 2049,"
        " span time(1) DEFAULT '-100:00:00.5', big bigint unsigned DEFAULT 18446744073709551615, note text",
    )
    login = ["--no-defaults", f"-h{HOST}", f"-P{server.port}", f"-u{USER}", f"-p{PASSWORD}"]
    login += ["--default-character-set=utf8mb4", DATABASE]
    return (
        login,
        read_ddl(write(folder / "dump.sql", "mysqldump", *login, "--skip-extended-insert", "--hex-blob"), ["t"]),
    )


MARIA_ROWS = expected(flag=True, mask=b"\x08\x01", span=-360_000_500_000, big=2**64 - 1)


@pytest.mark.parametrize("flags", [[], ["--skip-column-names"]])
def test_mysql_batch(maria, tmp_path, flags):
    login, definition = maria
    path = write(tmp_path / "t.tsv", "mysql", *login, "--batch", *flags, "-e", "SELECT * FROM t")
    assert read(path, definition, timezone="UTC") == MARIA_ROWS


def test_mariadb_hex_cannot_tell_null_from_empty(maria, tmp_path):
    login, definition = maria
    path = write(tmp_path / "t.tsv", "mysql", *login, "--batch", "--binary-as-hex", "-e", "SELECT * FROM t")
    with pytest.raises(ExportError, match=r"line 9, column 'picture'.*empty or NULL"):
        read(path, definition, timezone="UTC")
    assert read(path, definition, timezone="UTC", binary="hex")[:-1] == MARIA_ROWS[:-1]


@pytest.mark.parametrize(
    "format",
    [
        "",
        "FIELDS TERMINATED BY ','",
        "FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"'",
        "FIELDS TERMINATED BY ';' ENCLOSED BY '\"' LINES TERMINATED BY '\\r\\n'",
    ],
)
def test_mysql_into_outfile(maria, tmp_path, format):
    login, definition = maria
    write(tmp_path / "log", "mysql", *login, "-e", f"SELECT * FROM t INTO OUTFILE '{tmp_path}/t' {format}")
    assert read(tmp_path / "t", definition, timezone="UTC") == MARIA_ROWS


@pytest.fixture(scope="module")
def postgres_table(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    server = servers("postgres")
    fill(
        server,
        "id serial PRIMARY KEY, price numeric(38,10), ratio float8, day date, seen timestamp, sent timestamptz,"
        " picture bytea, flag bool DEFAULT true, mask bit(12) DEFAULT B'101000001010', cash money DEFAULT -1234.5,"
        """ tags text[] DEFAULT '{"a\\"\\\\",NULL,"NULL",""}', doc jsonb DEFAULT '{"a": "x\\ny"}', note text""",
    )
    url = server.url(DATABASE, "t").removesuffix("/public.t")
    return url, read_ddl(write(folder / "dump.sql", "pg_dump", url), ["t"])


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", "\\copy t TO STDOUT"],
        ["-c", "\\copy t TO STDOUT WITH (HEADER)"],
        ["-c", "\\copy t TO STDOUT CSV"],
        ["-c", "\\copy t TO STDOUT CSV HEADER FORCE QUOTE *"],
        ["-c", "\\copy t TO STDOUT CSV HEADER DELIMITER E'\\t' NULL '\\N'"],
        ["-Atc", "SELECT row_to_json(t) FROM t"],
    ],
)
def test_psql(postgres_table, tmp_path, arguments):
    url, definition = postgres_table
    path = write(tmp_path / "t", "psql", "-X", url, *arguments)
    assert read(path, definition) == expected(
        flag=True, mask=b"\n\n", cash=Decimal("-1234.50"), tags=['a"\\', None, "NULL", ""], doc='{"a": "x\\ny"}'
    )
