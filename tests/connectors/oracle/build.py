"""Makes records.json.xz from scripts.py, with the classes of Debezium's Oracle connector. It needs no database.

Run `python -m tests.connectors.oracle.build` after a change of the scripts.
"""

import json
import lzma
import tempfile
from pathlib import Path

from tests.connectors.oracle.built import RECORDS
from tests.connectors.oracle.scripts import SCRIPTS
from tests.servers import packages

SETTINGS = {
    "topic.prefix": "erp",
    "database.hostname": "127.0.0.1",
    "database.dbname": "CDB",
    "database.pdb.name": "PDB1",
    "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
    "interval.handling.mode": "string",
    "value.converter.replace.null.with.default": "false",
}


def build():
    scripts = [
        script._asdict() | {"name": name, "settings": SETTINGS | script.settings} for name, script in SCRIPTS.items()
    ]
    jars = ":".join(f"{packages.jars(name)}/*" for name in ("debezium-oracle", "kafka"))
    with tempfile.TemporaryDirectory() as folder:
        given, built = Path(folder, "scripts.json"), Path(folder, "records.json")
        given.write_text(json.dumps(scripts))
        options = ["-XX:TieredStopAtLevel=1", "-Duser.timezone=UTC", "-cp", jars]
        print(packages.run(packages.java(), *options, RECORDS.with_name("Records.java"), given, built))
        RECORDS.write_bytes(lzma.compress(built.read_bytes()))


if __name__ == "__main__":
    build()
