"""The copies of Delta logs in the system's temporary folder."""

import os
import subprocess
import sys

KILLED = """
import os, sys
from lakefeed.lake.delta.log_copy import LogCopy
from lakefeed.lake.store import Store
copy = LogCopy(Store(sys.argv[1]), "raw/items")
os._exit(0)
"""


def test_those_of_killed_processes_do_not_pile_up(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    for _ in range(2):
        command = [sys.executable, "-c", KILLED, tmp_path / "lake"]
        subprocess.run(command, env=os.environ | {"TMPDIR": str(temporary)}, check=True)
    assert len(list(temporary.iterdir())) == 1
